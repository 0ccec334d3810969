from benchmarks.data.cells import CellError as LayoutError  # noqa  # fmt: skip  # isort: skip  FORWARD
from benchmarks.data.samples.tools import find_tool_layout as foreign_layout  # noqa  # fmt: skip  # isort: skip  FORWARD
