"""The models that `pairs` asks, and `teach` for its facts."""

from cluster.recipes.consultants import ModelClient
from cluster.recipes.fields import Amount, Count, Share


class Writer(ModelClient):
    max_new_tokens: Count = 1024
    """For a reply that no mask bounds."""
    temperature: Amount = 0.8
    """0 is greedy."""
    top_p: Share = 0.95
    """Nucleus sampling."""


class Reviewer(ModelClient):
    max_new_tokens: Count = 4096
    """A review that is cut off here counts for nothing. A model that reasons first needs more."""
    temperature: Amount = 0
    """0 is greedy."""
    top_p: Share = 1
    """Nucleus sampling."""
