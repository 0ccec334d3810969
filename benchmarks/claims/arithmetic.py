from benchmarks.claims.comparisons import make_comparisons as make_comparisons  # fmt: skip  # isort: skip  FORWARD
