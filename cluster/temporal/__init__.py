"""The jobs that sample from checkpoints that already exist: eval, infer and serve."""
