"""Pure functions from IR to IR, one to a file."""
