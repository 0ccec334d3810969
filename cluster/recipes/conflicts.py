from cluster.recipes.errors import check_conflicts as check_conflicts  # fmt: skip  # isort: skip  FORWARD
