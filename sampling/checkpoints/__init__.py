"""From a SOURCE on the command line to checkpoints and their weights."""
