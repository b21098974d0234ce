"""What was measured, for people and for CI systems."""
