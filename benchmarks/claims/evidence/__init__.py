"""Computed evidence that a statement is false: a strict reader, and a bounded search for witnesses."""
