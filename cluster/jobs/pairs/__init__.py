"""The `pairs` job, which gives theorems false twins. Start at `job.make_pairs`."""
