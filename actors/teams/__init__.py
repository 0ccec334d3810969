"""The driver's side of the actors: several of one kind are called as one, and replaced when they die.

What they give stays in the object store.
"""
