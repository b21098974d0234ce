"""A program as a native library, which runs without Python or LLVM."""
