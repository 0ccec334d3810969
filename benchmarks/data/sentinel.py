from benchmarks.data.likelihood import read_sentinel as read_sentinel  # fmt: skip  # isort: skip  FORWARD
