from sampling.run.guard_log import Action as Action  # noqa  # fmt: skip  # isort: skip  FORWARD
from sampling.run.guard_log import GuardCheck as GuardCheck  # noqa  # fmt: skip  # isort: skip  FORWARD
from sampling.run.guard_log import GuardLog as GuardLog  # noqa  # fmt: skip  # isort: skip  FORWARD
