"""A model at one step of a run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Checkpoint:
    """Step 0 is the base model. `digest` is of the weights; `parent` is the digest that they came from."""

    step: int
    digest: str
    parent: str | None = None

    @property
    def name(self) -> str:
        return f"step-{self.step}"
