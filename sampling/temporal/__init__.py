"""Temporal sampling: spreading k draws over the t newest checkpoints, and what that is worth.

- `allocation`: which checkpoint makes each draw.
- `selection`: choosing one answer from the draws.
- `inference`: answering one question, from its first draw to its answer.
- `estimators` and `maj_at_k`: Pass@k|t, Best@k|t and Maj@k|t, from samples that were drawn beforehand.
- `pool_weights`: fitting each checkpoint's share of the draws on a validation set.
- `distillation`: choosing which of a pool's replies a student should imitate.
"""
