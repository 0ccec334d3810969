"""Advantages, losses, prefix trees and the DeepSpeed learner. No Ray, no vLLM and no public API."""
