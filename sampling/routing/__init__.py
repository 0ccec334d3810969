"""Deciding from a prompt's words alone which adapter it trains, and which answers it."""
