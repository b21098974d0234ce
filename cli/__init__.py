"""The `fusetune` command: one module for each subcommand, and the pieces that they share."""
