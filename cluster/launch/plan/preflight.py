from cluster.jobs.train.preflight import describe_plan as describe  # noqa  # fmt: skip  # isort: skip  FORWARD
from cluster.jobs.train.preflight import needs_triton as needs_triton  # fmt: skip  # isort: skip  FORWARD
from cluster.jobs.train.preflight import plan_run as plan_run  # fmt: skip  # isort: skip  FORWARD
from cluster.jobs.train.preflight import preflight as preflight  # fmt: skip  # isort: skip  FORWARD
