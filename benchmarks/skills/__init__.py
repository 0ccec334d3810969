"""Ten skills to teach one after another: six generated `procedures` and four `published` data sets.

`catalogue` lists them, and gives each one's training examples and held-out panel.
"""
