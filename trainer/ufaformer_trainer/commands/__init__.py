"""One module for each subcommand. None imports torch until it runs."""
