"""Connecting to a Ray cluster, or starting a private one on this machine."""

import logging
import os
import secrets
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from rewards.supervisor import supervised
from sampling.records.errors import UsageError

# Ray puts the working directory first on its workers' import path, where a user's own rewards.py or
# benchmarks/ would hide ours. So Ray is started from the folder that holds our packages.
_PACKAGES = Path(__file__).resolve().parents[2]
# Ray reads it once for each process, so a program that trains twice must keep to one.
_TOKEN = secrets.token_hex(32)


def is_embedded() -> bool:
    """`ray job submit` sets RAY_ADDRESS, and so can a user."""
    return os.environ.get("RAY_ADDRESS", "local") in ("", "local")


@contextmanager
def ray_session() -> Iterator[None]:
    """A user's mistake that an actor finds is raised as itself."""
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

    if ray.is_initialized():  # the caller's own
        yield
        return
    with ExitStack() as stack:
        if is_embedded():
            stack.enter_context(_private_to_this_machine())
            stack.enter_context(_workers_end_with_this_process())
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


@contextmanager
def _private_to_this_machine() -> Iterator[None]:
    """Listen on loopback only, take orders only with this process's token, and contact nobody."""
    from ray._private import node, ray_constants

    environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
        "RAY_USAGE_STATS_ENABLED": "0",
        # Nothing reads these without a dashboard, and on a laptop they take time from the learner.
        "RAY_enable_metrics_collection": "0",
        "RAY_task_events_report_interval_ms": "0",
        # Ray frees objects once a second, by when all the weights would have piled up in its store.
        "RAY_free_objects_period_milliseconds": "0",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    with (
        patch.dict(os.environ, environment),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage statistics off, this process probes cloud metadata addresses.
        patch.object(node.Node, "start_api_server", lambda *_, **__: None),
        patch.object(node.Node, "start_monitor", lambda *_, **__: None),  # the autoscaler
        patch.object(node.Node, "start_log_monitor", lambda *_, **__: None),  # no log goes to the driver
    ):
        yield


@contextmanager
def _workers_end_with_this_process() -> Iterator[None]:
    """Put the raylet, from which every worker descends, under a supervisor.

    Ray ties only its own daemons to this process. A worker that is busy or still starting would outlive a
    kill, and keep its GPU memory, as would anything that a worker had started.
    """
    from ray._private import ray_constants, services

    start = services.start_ray_process

    def start_supervised(command: list[str], process_type: str, *args: Any, **kwargs: Any) -> Any:
        is_raylet = process_type == ray_constants.PROCESS_TYPE_RAYLET
        return start(supervised(command) if is_raylet else command, process_type, *args, **kwargs)

    with patch.object(services, "start_ray_process", start_supervised):
        yield
