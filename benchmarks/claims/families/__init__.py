"""Families of generated claims, whose truth is computed in exact integer arithmetic.

Start at `dataset.make_claims`. A `Term` is an expression, a `Condition` relates two, and a `Statement`
quantifies conditions. `generators` draws true statements, and `corruptions` edits them.
"""
