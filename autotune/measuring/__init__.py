"""Compiles, checks and times candidates: in a subprocess, here or on a cluster."""
