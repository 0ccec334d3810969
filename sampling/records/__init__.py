"""The small records that every layer shares, which need no model library.

They are a problem, what a model is taught, the error for a user's mistake, and what counts as a secret.
"""
