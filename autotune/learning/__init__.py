"""From random programs to a trained and scored cost model."""
