"""Statistics of the samples table: intervals, paired tests, verdict figures and forgetting.

`evaluations` arranges the table as grids of problems by checkpoints, and `pairing` matches those of
different runs. `rates`, `verdicts`, `forgetting` and `temporal_grid` turn a grid into `Figure`s, which
hold a value for each problem. `intervals` and `significance` give those their intervals and p-values.
`regressions` and `guard` test for losses. `arrays` is the public interface, on plain arrays.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
