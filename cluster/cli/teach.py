from cluster.cli.train import ask as ask  # fmt: skip  # isort: skip  FORWARD
