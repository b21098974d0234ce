<?xml version="1.0" encoding="utf-8"?>
<testsuites name="suite" tests="1" failures="0" errors="0" time="8.134">
  <testsuite name="suite" tests="1" failures="0" errors="0" time="8.134" skipped="0" timestamp="2026-12-29T16:01:43">
    <testcase name="softmax" classname="AMD EPYC (znver3, 256-bit vectors, 1 thread)" />
  </testsuite>
</testsuites>
