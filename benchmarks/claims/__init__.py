"""Matched true and false claims."""
