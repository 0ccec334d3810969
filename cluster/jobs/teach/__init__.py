"""The `teach` job."""
