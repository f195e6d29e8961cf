"""The subcommands of `feedline`. Each has a `run(arguments)`."""
