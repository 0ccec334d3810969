from cluster.cli.checkpoints import export as export  # fmt: skip  # isort: skip  FORWARD
