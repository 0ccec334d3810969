"""Moving weights from the learner's ranks to the rollout workers, without the driver touching them.

Ray imports this package in every actor that holds a worker's handle, so it does not import torch.
"""

from actors.transfer.courier import Courier
from actors.transfer.receiver import Receiver
from actors.transfer.routes import Route
from actors.transfer.sender import Sender

__all__ = ["Courier", "Receiver", "Route", "Sender"]
