from cluster.cli.data import pairs as pairs  # fmt: skip  # isort: skip  FORWARD
