"""`python -m cluster`: the `retainrl` command, for a clone that is not installed."""

from cluster.cli import main

main()
