"""An unattended night of tuning, checking and learning. `night.py` lists its steps."""
