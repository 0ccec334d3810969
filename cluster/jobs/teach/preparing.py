from cluster.jobs.teach.fact_preparation import prepare_facts as prepare_facts  # noqa  # fmt: skip  # isort: skip  FORWARD
