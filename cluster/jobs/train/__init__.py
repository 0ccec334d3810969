"""The `train` job. Start reading at `loop`."""
