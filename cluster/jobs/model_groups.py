from cluster.jobs.models import CheckedModelGroup as CheckedModelGroup  # noqa  # fmt: skip  # isort: skip  FORWARD
from cluster.jobs.models import check_model_groups as check_model_groups  # noqa  # fmt: skip  # isort: skip  FORWARD
