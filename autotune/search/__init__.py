"""What to measure next. `space.py` says how."""
