"""Computed counterexamples to statements about numbers. Start at `findings.examine`.

`formulas`, `sentences` and `scopes` read a statement into a claim, `values` computes its terms, and `search`
tries its variables. No text is ever executed, and whatever is not understood in full is left undecided.
"""
