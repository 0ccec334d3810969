"""Engines: token ids in, sampled completions out."""
