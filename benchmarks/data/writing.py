from benchmarks.data.writers import as_json as as_json  # fmt: skip  # isort: skip  FORWARD
from benchmarks.data.writers import check_writable as check_writable  # fmt: skip  # isort: skip  FORWARD
from benchmarks.data.writers import write_rows as write_rows  # fmt: skip  # isort: skip  FORWARD
