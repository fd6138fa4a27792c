"""What every subcommand uses: options, exit statuses, the terminal, and safe writes of files."""
