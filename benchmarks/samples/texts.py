from benchmarks.data.samples.texts import fetch_texts as fetch_texts  # fmt: skip  # isort: skip  FORWARD
