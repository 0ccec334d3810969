from cluster.cli.checkpoints import battery as battery  # fmt: skip  # isort: skip  FORWARD
