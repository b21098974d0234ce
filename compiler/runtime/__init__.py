"""Calls compiled code: the kernel, dispatch, the code cache, threads and memory."""
