"""The engines that `rollout.engine` can name. Loading a recipe reads this table, so it imports no engine.

To add an engine, write a class that is built from an `EngineSpec` and has the methods of
`sampling.engines.protocol.Engine`, and give it a line in `ENGINES`.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal


@dataclass(frozen=True)
class EngineEntry:
    """Where an engine's class is, and what a job must know about it before importing it."""

    path: str  # module:Class
    supports_tensor_parallel: bool = False
    needs_triton: bool = False  # on GPUs, and so a C compiler


ENGINES = {
    "vllm": EngineEntry(
        "sampling.engines.vllm_engine:VllmEngine", supports_tensor_parallel=True, needs_triton=True
    ),
    "transformers": EngineEntry("sampling.engines.transformers_engine:TransformersEngine"),
}

# The type of `rollout.engine`. pydantic checks a recipe against it, but mypy cannot read a computed Literal.
if TYPE_CHECKING:
    EngineChoice = str
else:
    EngineChoice = Literal["auto", *ENGINES]
