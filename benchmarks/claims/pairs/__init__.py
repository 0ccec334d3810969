"""Making a false twin for a theorem, with evidence that it is false.

`structure` finds what a statement assumes and claims, `rules` or a `writer` model propose `edits`, and
`drafts` keeps those that pass. `selection` chooses one for each theorem, asking a `reviewer` model if need
be. `cues` keeps wording from giving the twins away, and `card` reports on the result.
"""
