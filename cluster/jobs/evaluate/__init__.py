"""The `eval` job, which samples existing checkpoints on benchmarks."""
