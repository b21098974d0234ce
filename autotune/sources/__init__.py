"""Finds the functions, files and arguments that a command line or a suite names."""
