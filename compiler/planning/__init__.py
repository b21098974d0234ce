"""Fills in the knobs that a schedule leaves open, and cuts the others to what is legal."""
