from cluster.launch.reservation import may_grow as may_grow  # fmt: skip  # isort: skip  FORWARD
from cluster.launch.reservation import may_use_gpus as may_use_gpus  # fmt: skip  # isort: skip  FORWARD
from cluster.launch.reservation import schedule_timeout as patience  # noqa  # fmt: skip  # isort: skip  FORWARD
from cluster.launch.reservation import survey_nodes as survey  # noqa  # fmt: skip  # isort: skip  FORWARD
