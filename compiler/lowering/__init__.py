"""From a plan to loops of vector instructions, by pure functions, one to a file."""
