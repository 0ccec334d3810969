from benchmarks.data.samples.runs import LoadedSamples as Samples  # noqa  # fmt: skip  # isort: skip  FORWARD
from benchmarks.data.samples.runs import load_samples as read_samples  # noqa  # fmt: skip  # isort: skip  FORWARD
