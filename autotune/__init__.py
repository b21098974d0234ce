"""Choosing schedules: by a cost model, or by measuring them."""
