"""What every layer shares, and that needs no model library: a problem, and the error for a user's mistake."""
