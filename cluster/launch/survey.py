"""Looking at the cluster that Ray is connected to."""

import json
import time

import ray
from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray._private.state import available_resources_per_node
from ray.autoscaler.v2.sdk import get_cluster_resource_state
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from cluster.launch.nodes import Node
from cluster.recipes.schema import ClusterConfig

# A job that has to fail does so within a minute, but a new node takes many to boot.
_PATIENCE, _AUTOSCALING_PATIENCE = 45, 900


def survey(cluster: ClusterConfig) -> list[Node]:
    """The live nodes, with only the GPUs that this recipe may use."""
    nodes = _nodes()
    if not (any(node.gpus for node in nodes) and may_use_gpus(cluster)):
        return [Node(0, 0, node.cpus, node.memory) for node in nodes]
    if any(node.free < node.gpus for node in nodes):
        time.sleep(0.5)  # GPUs that were just given back still count as held, until their node reports
        return _nodes()
    return nodes


def may_use_gpus(cluster: ClusterConfig) -> bool:
    if cluster.device != "auto":
        return cluster.device == "cuda"
    import torch

    return bool(torch.version.cuda)


def patience(cluster: ClusterConfig) -> int:
    return cluster.wait_seconds or (_AUTOSCALING_PATIENCE if _autoscales() else _PATIENCE)


def may_grow(cluster: ClusterConfig) -> bool:
    """Nodes also join by hand or from a batch system, which only the user can know."""
    return cluster.wait_seconds is not None or _autoscales()


def _autoscales() -> bool:
    """A fixed cluster runs an autoscaler too, to report its status. Only a real one has types of node."""
    gcs = internal_kv_get_gcs_client()
    if is_autoscaler_v2(fetch_from_server=True):
        return any(node.ray_node_type_name for node in get_cluster_resource_state(gcs).node_states)
    status = json.loads(gcs.internal_kv_get(DEBUG_AUTOSCALING_STATUS.encode(), None) or "{}")
    made_up = {f"node_{node['NodeID']}" for node in ray.nodes()}
    return bool(status.get("autoscaler_report", {}).get("active_nodes", {}).keys() - made_up)


def _nodes() -> list[Node]:
    available = available_resources_per_node()
    return [
        Node(
            gpus=int(node["Resources"].get("GPU", 0)),
            free=int(available.get(node["NodeID"], {}).get("GPU", 0)),
            cpus=int(node["Resources"].get("CPU", 0)),
            memory=int(node["Resources"].get("memory", 0)),
        )
        for node in ray.nodes()
        if node["Alive"]
    ]
