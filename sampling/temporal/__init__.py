"""Temporal sampling: spreading k draws over the t newest checkpoints, and what that is worth."""
