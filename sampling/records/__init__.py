"""What every layer shares: problems, rollouts, checkpoints, the samples table and the run directory."""
