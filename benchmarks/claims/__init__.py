"""Benchmarks of true and false mathematical claims that come in matched pairs.

`comparisons` and `families` generate claims. `theorems` reads true ones from papers, `pairs` gives each a
false twin, and `evidence` searches for a counterexample to it. `brokenarxiv` judges attempts to prove the
false ones.
"""
