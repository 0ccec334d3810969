"""The report of a taught run: what each lesson learned, and what later lessons took from it."""
