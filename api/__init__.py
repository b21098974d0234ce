"""A CPU fusion autotuner for NumPy functions and MLIR Linalg."""
