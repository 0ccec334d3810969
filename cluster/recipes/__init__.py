"""Recipes: their keys, reading them from files, and the ones that ship."""
