"""What a database holds, as one HTML page."""
