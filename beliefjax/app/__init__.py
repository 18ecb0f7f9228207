"""The commands: flags, configs, the terminal, the clock and result files."""
