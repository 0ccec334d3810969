"""Moving weights from the learner's ranks to the rollout workers, without the driver touching them.

Ray imports this package in every actor that holds a worker's handle, so it does not import torch.
"""

from actors.weight_sync.courier import WeightSync
from actors.weight_sync.receiver import Receiver
from actors.weight_sync.routes import Route
from actors.weight_sync.sender import Sender

__all__ = ["Receiver", "Route", "Sender", "WeightSync"]
