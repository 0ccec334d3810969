from cluster.jobs.serve.requests import RequestTranslator as Asker  # noqa  # fmt: skip  # isort: skip  FORWARD
