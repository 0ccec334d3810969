from cluster.jobs.plan import plan_recipe as plan  # noqa  # fmt: skip  # isort: skip  FORWARD
