from benchmarks.chat_model import ChatModel as Model  # noqa  # fmt: skip  # isort: skip  FORWARD
