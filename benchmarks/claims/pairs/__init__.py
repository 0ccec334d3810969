"""Making a false twin for a theorem, with evidence that it is false."""
