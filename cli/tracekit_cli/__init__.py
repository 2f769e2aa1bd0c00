"""The `tracekit` command: one file for each subcommand, and no logic."""
