from sampling.run.manifest import Checkpoint as Checkpoint  # noqa  # fmt: skip  # isort: skip  FORWARD
