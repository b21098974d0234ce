"""What every kernel shares while it runs: the way in from Python, threads and memory."""
