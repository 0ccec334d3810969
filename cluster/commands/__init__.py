"""The commands, a module for each family. Each imports its job only when it runs, so `--help` is quick."""
