"""What a program must give, worked out with NumPy and apart from the compiler."""
