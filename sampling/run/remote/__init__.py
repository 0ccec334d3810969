"""Results that live at an fsspec URL. Jobs work on a local copy, which is uploaded as it changes."""
