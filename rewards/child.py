from rewards.child_process import ChildProcess as Child  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.child_process import ChildDiedError as ChildDiedError  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.child_process import serve as serve  # noqa  # fmt: skip  # isort: skip  FORWARD
