"""The `pairs` job."""
