"""How to trace each NumPy function, by kind of function."""
