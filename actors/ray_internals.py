"""All that retainrl takes from Ray's private parts. Check this file first when upgrading Ray."""

import json
import os
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import ray
from ray._private import node, ray_constants, services, state
from ray.actor import ActorHandle
from ray.core.generated.gcs_pb2 import ActorTableData
from ray.experimental import internal_kv

from rewards.process_tree import with_reaper

# Ray reads its auth token once for each process, so every run in a program reuses this one.
_TOKEN = secrets.token_hex(32)


def actor_id(actor: ActorHandle) -> str:
    """Return the id that the actor's own runtime context gives. It survives a restart by Ray."""
    return actor._actor_id.hex()


def is_dead(actor: ActorHandle) -> bool:
    """Whether this process has heard that the actor died for good."""
    return actor._get_local_state() == ActorTableData.DEAD


def is_restarting(actor: ActorHandle) -> bool:
    """Whether this process has heard that Ray is starting the actor again."""
    return actor._get_local_state() == ActorTableData.RESTARTING


def started_ray_here() -> bool:
    """Whether this process started Ray. A driver that joins a cluster did not, even on its head node."""
    return ray._private.worker.global_worker.node.is_head()


def has_autoscaler() -> bool:
    """Whether an autoscaler can add nodes to the cluster.

    A fixed cluster runs an autoscaler too, to report its status. Only a real one has node types.
    """
    from ray.autoscaler.v2.sdk import get_cluster_resource_state
    from ray.autoscaler.v2.utils import is_autoscaler_v2

    gcs = internal_kv.internal_kv_get_gcs_client()
    if is_autoscaler_v2(fetch_from_server=True):
        return any(record.ray_node_type_name for record in get_cluster_resource_state(gcs).node_states)
    status = json.loads(gcs.internal_kv_get(ray_constants.DEBUG_AUTOSCALING_STATUS.encode(), None) or "{}")
    placeholder_types = {f"node_{record['NodeID']}" for record in ray.nodes()}
    return bool(status.get("autoscaler_report", {}).get("active_nodes", {}).keys() - placeholder_types)


def free_resources_by_node() -> dict[str, dict[str, float]]:
    """Return the resources that nobody holds, by node id."""
    return state.available_resources_per_node()


def running_jobs() -> list[dict[str, Any]]:
    """Return Ray's record of each live driver, with its `Entrypoint`, `DriverIPAddress` and `DriverPid`."""
    return [job for job in state.jobs() if not job["IsDead"]]


def job_client(address: str, timeout: Callable[[str, str], float]) -> Any:
    """Return a `JobSubmissionClient` whose requests give up after `timeout(method, endpoint)` seconds.

    Ray sets no timeout, and would wait for ever on a tunnel that has died.
    """
    from ray.job_submission import JobSubmissionClient

    class ClientWithTimeouts(JobSubmissionClient):
        def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
            return super()._do_request(method, endpoint, **{"timeout": timeout(method, endpoint), **options})

    return ClientWithTimeouts(address)


def kv_put(key: str, value: bytes) -> None:
    """Store a small value in the cluster's key-value store, where this job's processes can read it."""
    internal_kv._internal_kv_put(_job_key(key), value)


def kv_get(key: str) -> bytes | None:
    """Return what `kv_put` stored, or None."""
    return internal_kv._internal_kv_get(_job_key(key))


def kv_delete(prefix: str = "") -> None:
    """Delete this job's values whose keys begin with `prefix`."""
    internal_kv._internal_kv_del(_job_key(prefix), del_by_prefix=True)


@contextmanager
def private_to_this_machine() -> Iterator[None]:
    """Make a Ray that starts here listen on loopback only, ask for a token, and contact nobody."""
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
def workers_end_with_this_process() -> Iterator[None]:
    """Make the raylet of a Ray that starts here, and every worker under it, end when this process does.

    Ray ties only its own daemons to this process. A worker that is busy or still starting would outlive a
    kill, and keep its GPU memory, as would anything that a worker had started.
    """
    start = services.start_ray_process

    def start_tied(command: list[str], process_type: str, *args: Any, **kwargs: Any) -> Any:
        is_raylet = process_type == ray_constants.PROCESS_TYPE_RAYLET
        return start(with_reaper(command) if is_raylet else command, process_type, *args, **kwargs)

    with patch.object(services, "start_ray_process", start_tied):
        yield


def keep_replica_to_node_address() -> None:
    """Stop a Serve replica from opening its internal port on every interface, as it does even on loopback."""
    from ray._common.network_utils import build_address
    from ray.serve._private import replica

    add_port, address = replica.add_port_to_grpc_server, build_address(ray.util.get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, address)


def _job_key(key: str) -> str:
    return f"retainrl/{ray.get_runtime_context().get_job_id()}/{key}"
