"""Writes down one path through a function, as segments of guards, array work and an effect."""
