from cluster.launch.placement import counted as counted  # fmt: skip  # isort: skip  FORWARD
