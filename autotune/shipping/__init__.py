"""From a real run to its schedules, and back: recordings, lock files, and the lookup."""
