from cluster.launch.plan.planner import RunPlan as Plan  # noqa  # fmt: skip  # isort: skip  FORWARD
