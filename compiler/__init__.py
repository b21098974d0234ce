"""From a program and a schedule to machine code. `pipeline.py` lists the steps."""
