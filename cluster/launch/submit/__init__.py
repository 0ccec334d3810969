"""Running a command as a Ray job, with the local files that it refers to."""
