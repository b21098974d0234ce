"""A night as JUnit XML, which CI systems show as tests."""

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from fusetune.autotune.reporting.summary import Night, Result
from fusetune.autotune.words import printable
from fusetune.compiler.files import OutputKind

# Many tools write JUnit XML. Only ours gives a case a target, or fusetune, for its class.
JUNIT_FILE = OutputKind(
    "a JUnit file",
    rb'<\?xml [^>]*>\s*<testsuites [^>]*>\s*<testsuite [^>]*>\s*<testcase name="[^"]*" '
    rb'classname="(fusetune|[^"]*-bit vectors, \d+ threads?\))"',
)
_TAGS = {"regression": "failure", "failed": "error", "skipped": "skipped"}


def junit(night: Night) -> str:
    def outcome(result: Result) -> str:
        return "skipped" if result.status == "ok" and not result.compared else result.status

    cases = [(each.name, str(each.target), outcome(each), each.message) for each in night.workloads]
    results: list[Result | None] = [*night.workloads, None]
    if night.status in ("interrupted", "error"):
        cases.append(("the night", "fusetune", "failed", night.message or night.status))
    counts = Counter(status for _, _, status, _ in cases)
    totals = {
        "name": printable(night.suite),
        "tests": str(len(cases)),
        "failures": str(counts["regression"]),
        "errors": str(counts["failed"]),
        "time": f"{night.seconds:.3f}",
    }
    root = Element("testsuites", totals)
    started = f"{night.started:%Y-%m-%dT%H:%M:%S}"
    suite = SubElement(root, "testsuite", totals, skipped=str(counts["skipped"]), timestamp=started)
    for (name, kind, status, message), result in zip(cases, results, strict=False):
        case = SubElement(suite, "testcase", name=printable(name), classname=printable(kind))
        if result and result.seconds:
            case.set("time", f"{result.seconds:.9f}")  # of one call
        if status in _TAGS:
            SubElement(case, _TAGS[status], message=printable(message)).text = printable(message)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'
