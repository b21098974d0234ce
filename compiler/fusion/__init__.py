"""Which ops share a kernel. Each transform is a pure function from IR to IR, one to a file."""
