"""The DeepSpeed learner, which turns rollout groups into weight updates."""
