"""Whether memory grows with the steps: a long run of a tiny model, its last steps beside its early ones."""

import json
import logging
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import cyclopts
import psutil
import ray
from ray._private.internal_api import get_memory_info_reply, get_state_from_address

from cluster import load_recipe, train
from tests.cluster.jobs import write_job
from tests.tiny import save_tiny_model

# A step's rollouts are large enough to go through the object store, and not inside Ray's messages.
SETTINGS = [
    "train={prompts_per_step: 8, lr: 1e-5, kl: 0.001}",
    "rollout={engine: transformers, samples: 32, max_new_tokens: 24}",
    "checkpoints={every: 10, keep: 2, state_every: 5}",
]


class Gauge(logging.Handler):
    """Takes its readings in the driver, as each step is logged."""

    def __init__(self) -> None:
        super().__init__()
        self.readings: list[dict[str, float]] = []

    def emit(self, record: logging.LogRecord) -> None:
        if not re.match(r"step \d+/", record.getMessage()):
            return
        if not self.readings:
            self._cluster = get_state_from_address(ray.get_runtime_context().gcs_address)
        resident: dict[str, float] = defaultdict(float, driver=psutil.Process().memory_info().rss)
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if name := re.match(r"ray::[A-Z][a-z]\w+|raylet|gcs_server", Path(process.cmdline()[0]).name):
                    resident[name[0].removeprefix("ray::")] += process.memory_info().rss
        resident["object store"] = get_memory_info_reply(self._cluster).store_stats.object_store_bytes_used
        self.readings.append({f"{name} MB": size / 1e6 for name, size in resident.items()})


def main(*overrides: str, steps: int = 500) -> None:
    """Prints each reading's median over the second tenth of the steps and over the last, and their ratio."""
    logger = logging.getLogger("cluster.jobs.train.step_log")
    logger.setLevel(logging.INFO)
    logger.addHandler(gauge := Gauge())
    with TemporaryDirectory() as folder:
        (model := Path(folder, "model")).mkdir()
        recipe = write_job(Path(folder), save_tiny_model(model))
        train(load_recipe(recipe, [*SETTINGS, f"train.steps={steps}", f"out={folder}/run", *overrides]))
    tenth = steps // 10
    for name in gauge.readings[-1]:
        early, late = (
            median(reading.get(name, 0) for reading in part)
            for part in (gauge.readings[tenth : 2 * tenth], gauge.readings[-tenth:])
        )
        ratio, peak = (
            round(late / early, 3) if early else None,
            max(reading.get(name, 0) for reading in gauge.readings),
        )
        figures = {"early": early, "late": late, "peak": peak}
        print(
            json.dumps(
                {"of": name, **{key: round(value, 2) for key, value in figures.items()}, "ratio": ratio}
            )
        )


if __name__ == "__main__":
    cyclopts.run(main)
