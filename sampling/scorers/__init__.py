"""Scoring completions, for Best-of-N and the weighted vote."""
