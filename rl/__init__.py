"""Advantages, losses, prefix trees and the DeepSpeed learner. It needs neither Ray nor vLLM. No public API."""
