from benchmarks.data.samples.run_records import RecipeValues as RecipeValues  # fmt: skip  # isort: skip  FORWARD
