from cluster.jobs.infer.checkpoint_pool import PoolOptions as Choosing  # noqa  # fmt: skip  # isort: skip  FORWARD
from cluster.cli.checkpoints import evaluate as evaluate  # fmt: skip  # isort: skip  FORWARD
from cluster.cli.checkpoints import infer as infer  # fmt: skip  # isort: skip  FORWARD
