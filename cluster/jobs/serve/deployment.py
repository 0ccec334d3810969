"""The API as a Ray Serve application. All our use of Serve is in this file."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray import serve
from starlette.applications import Starlette

from actors.ray_internals import keep_replica_to_node_address
from actors.temporal_sampler import TemporalSampler
from cluster.jobs.serve.app import MAX_REQUESTS, Api, key_digest
from cluster.jobs.serve.requests import RequestTranslator
from sampling.records.errors import UsageError


# One replica, since it alone must talk to the engines. It takes in extra requests, to refuse them.
@serve.deployment(max_ongoing_requests=4 * MAX_REQUESTS, ray_actor_options={"num_cpus": 0})
@serve.ingress()
class Server:
    """The Serve replica that answers HTTP requests, with its own copy of the engine pool."""

    def __init__(self, asker: RequestTranslator, sampler: TemporalSampler, key: bytes | None) -> None:
        keep_replica_to_node_address()
        self._api = Api(asker, sampler, key)

    def __serve_build_asgi_app__(self) -> Starlette:
        return self._api.app()


@contextmanager
def deployed(
    asker: RequestTranslator, sampler: TemporalSampler, host: str, port: int, api_key: str | None
) -> Iterator[Callable[[], None]]:
    """Keep the API up inside the block. Gives a function that tells it of the sampler's new actors."""
    if any(
        actor["name"] == "SERVE_CONTROLLER_ACTOR" for actor in ray.util.list_named_actors(all_namespaces=True)
    ):
        # A cluster has one Serve, and its address would be used in place of the one that was checked.
        raise UsageError("Ray Serve is already running on this cluster. Stop it with `serve shutdown`.")
    logging.getLogger("ray.serve").setLevel(logging.WARNING)
    server: Any = Server  # mypy does not see what the decorators make of it
    logs = {"log_level": "WARNING", "enable_access_log": False}

    def deploy() -> None:
        application = server.bind(asker, sampler, key_digest(api_key) if api_key else None)
        serve.run(application, name="retainrl", logging_config=logs)

    try:
        serve.start(proxy_location="HeadOnly", http_options={"host": host, "port": port}, logging_config=logs)
        deploy()
        yield deploy
    finally:
        serve.shutdown()
