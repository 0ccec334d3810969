from benchmarks.data.samples.table import EncodedColumn as Coded  # noqa  # fmt: skip  # isort: skip  FORWARD
from benchmarks.data.samples.table import with_columns as with_columns  # fmt: skip  # isort: skip  FORWARD
