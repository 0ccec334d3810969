from cluster.jobs.teach.curriculum import Curriculum as Curriculum  # noqa  # fmt: skip  # isort: skip  FORWARD
from cluster.jobs.teach.curriculum import GreedyPanel as Panel  # noqa  # fmt: skip  # isort: skip  FORWARD
from cluster.jobs.teach.curriculum import build_curriculum as prepare  # noqa  # fmt: skip  # isort: skip  FORWARD
from cluster.jobs.teach.curriculum import continual_config as teaching_of  # noqa  # fmt: skip  # isort: skip  FORWARD
