from benchmarks.claims.families.dataset import chosen_graph as chosen_graph  # fmt: skip  # isort: skip  FORWARD
from benchmarks.claims.families.dataset import make_claims as make_claims  # fmt: skip  # isort: skip  FORWARD
