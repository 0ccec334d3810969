from sampling.temporal.pool_weights import fit_weights as fit_weights  # fmt: skip  # isort: skip  FORWARD
