"""What each command does. `run` has what the jobs share."""
