"""Turning a completion into a reward.

`graders`       the built-in graders, and `grade`, the entry point
`extraction`    finding the final answer in a completion
`reasoning`     separating a model's reasoning from its answer
`text`          comparing answers that are words, option labels or JSON
`math`          comparing answers that are mathematics
`custom`        users' reward functions

`child_process` and `process_tree` run the work that may hang or crash outside the caller's process.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
