from cluster.recipes.schema import ClusterConfig as Cluster  # noqa  # fmt: skip  # isort: skip  FORWARD
