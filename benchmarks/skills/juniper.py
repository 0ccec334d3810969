"""Juniper: running jobs one at a time by priority, with a rest after each."""

from random import Random
from typing import Any

from benchmarks.skills.procedure import SIZES, Procedure

_COOLDOWN = 2


def dispatch(jobs: list[dict[str, Any]]) -> list[list[Any]]:
    waiting = sorted(jobs, key=lambda job: (-job["priority"], job["duration"], job["id"]))
    schedule, clock = [], 0
    while waiting:
        clock = max(clock, min(job["release"] for job in waiting))
        job = next(job for job in waiting if job["release"] <= clock)
        waiting.remove(job)
        schedule.append([job["id"], clock, clock + job["duration"]])
        clock += job["duration"] + _COOLDOWN
    return schedule


def _draw(generator: Random) -> dict[str, Any]:
    jobs = [
        {
            "id": f"J{number}",
            "release": generator.randint(0, 15),
            "duration": generator.randint(1, 7),
            "priority": generator.randint(1, 4),
        }
        for number in range(generator.randint(*SIZES))
    ]
    return {"jobs": jobs}


JUNIPER = Procedure(
    "juniper dispatch", "list of [job_id,start,end] triples in running order", _draw, dispatch
)
