"""Moving weights from the learner's ranks to the engines, a bucket at a time, and never through the driver.

`sync` directs a transfer from the driver, `endpoints` has the two sides that it calls, and `transfer_group`
is the connection that the "broadcast" route uses. Only the last imports torch.
"""

from typing import Literal

# Through Ray's object store, over NCCL or gloo, or by sharing the memory of one GPU.
WeightRoute = Literal["store", "broadcast", "ipc"]
