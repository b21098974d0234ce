"""Models that predict how long a kernel takes, without compiling it."""
