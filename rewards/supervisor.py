from rewards.process_tree import with_reaper as supervised  # noqa  # fmt: skip  # isort: skip  FORWARD
