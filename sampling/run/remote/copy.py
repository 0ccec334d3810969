from sampling.run.remote.working_copy import WorkingCopy as WorkingCopy  # noqa  # fmt: skip  # isort: skip  FORWARD
from sampling.run.remote.working_copy import working_copy as working_copy  # noqa  # fmt: skip  # isort: skip  FORWARD
