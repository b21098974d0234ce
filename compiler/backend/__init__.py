"""From loops to running machine code."""
