"""The samples behind a report's figures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa


@dataclass(frozen=True)
class Evidence:
    """`samples` is the samples table without its texts; a comparison's has a `side` column of "a" or "b".

    `texts` fetches `prompt` and `completion` for rows of `samples`, by position and in the order asked.
    """

    samples: pa.Table
    texts: Callable[[Sequence[int]], pa.Table]
