"""The store of programs and of what was measured on them."""
