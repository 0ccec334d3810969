"""Connecting to a Ray cluster, or starting a private one on this machine."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

from sampling.records.errors import UsageError

# Ray puts the working directory first on its workers' import path, where a user's own rewards.py or
# benchmarks/ would hide ours. So Ray is started from the folder that holds our packages.
_PACKAGES = Path(__file__).resolve().parents[2]


def is_embedded() -> bool:
    """Whether the job starts its own Ray. It joins one if RAY_ADDRESS is set, as `ray job submit` does."""
    return os.environ.get("RAY_ADDRESS", "local") in ("", "local")


@contextmanager
def ray_session() -> Iterator[None]:
    """Be connected to Ray inside the block. A user's mistake that an actor finds is raised as itself."""
    from ray.exceptions import RayTaskError

    from actors.failures import cause_of

    try:
        with _connected():
            yield
    except RayTaskError as error:
        if isinstance(cause := cause_of(error), UsageError):
            raise cause from None
        raise


@contextmanager
def _connected() -> Iterator[None]:
    import ray

    from actors.ray_internals import private_to_this_machine, workers_end_with_this_process

    if ray.is_initialized():  # the caller's own
        yield
        return
    with ExitStack() as stack:
        if is_embedded():
            stack.enter_context(private_to_this_machine())
            stack.enter_context(workers_end_with_this_process())
        stack.callback(ray.shutdown)
        with chdir(_PACKAGES):
            # The libraries in the actors are talkative, and what goes wrong there is raised here.
            ray.init(
                "local" if is_embedded() else None,
                log_to_driver=False,
                logging_level=logging.ERROR,
                include_dashboard=False,
            )
        if threading.current_thread() is threading.main_thread():
            # Ray has just claimed SIGTERM, to answer it with a native stack dump. It should act as Ctrl-C.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        yield
