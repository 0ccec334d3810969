"""Planning a run that is about to start, with its real prompts and hardware, and refusing one too big."""

import sys
from pathlib import Path

import torch

from cluster.jobs.models import check_length
from cluster.jobs.resuming import on_its_device
from cluster.jobs.train.setup import TrainSetup
from cluster.launch.placement import Placement, place
from cluster.launch.plan.budget import Budget, readable
from cluster.launch.plan.choices import with_settings
from cluster.launch.plan.machines import Machines, this_machine
from cluster.launch.plan.plan import Plan, make_plan
from cluster.launch.plan.remedies import as_overrides, shortfalls
from cluster.launch.plan.shape import shape_of
from cluster.launch.session import is_embedded
from sampling.engines.choice import choose_engine
from sampling.records.errors import UsageError
from sampling.run.directory import RunDirectory

_ANYWAY = "`retainrl plan` shows the figures. To try all the same, set cluster.check_fit=false."


def preflight(prepared: TrainSetup, url: str | None) -> None:
    """Refuse, before Ray starts, a run that this machine cannot hold. A cluster's nodes are not known yet."""
    check_length(prepared.config, prepared.max_tokens)
    ray = sys.modules.get("ray")
    if not is_embedded() or (ray and ray.is_initialized()):  # a program may have joined a cluster itself
        return
    recipe = on_its_device(prepared.recipe, RunDirectory(Path(prepared.recipe.out)))
    has_gpus = torch.cuda.device_count() > 0
    with_gpus = has_gpus and recipe.cluster.device != "cpu"
    if recipe.cluster.device == "cuda" and not has_gpus:
        return  # placement says what was asked for, and what Ray has
    machines = this_machine(with_gpus, triton=with_gpus and needs_triton(prepared))
    plan_run(prepared, machines, place(recipe, machines.nodes), url)


def needs_triton(prepared: TrainSetup) -> bool:
    return choose_engine(prepared.recipe.rollout.engine, "cuda", prepared.config)[0] == "vllm"


def plan_run(prepared: TrainSetup, machines: Machines, placement: Placement, url: str | None = None) -> Plan:
    """Choose the open settings for these machines. Raises `UsageError` if the run would not fit on them.

    With a `url`, the run directory is only a working copy of what is there.
    """
    prompts = [*prepared.prompts, *prepared.unanswered, *(rollout.prompt for rollout in prepared.replay)]
    known = {
        "rollout.max_prompt_tokens": max(len(prompt.token_ids) for prompt in prompts),
        "train.steps": prepared.steps,
        "out": url or prepared.recipe.out,
    }
    recipe = with_settings(prepared.recipe, known)
    plan = make_plan(
        recipe, shape_of(prepared.model, recipe.train.lora), machines, prepared.max_tokens, placement
    )
    short = [budget for budget in (*plan.memory, *plan.disk) if _is_short(budget, placement.device)]
    if short and recipe.cluster.check_fit:
        lines = [f"The run would not fit on {'this machine' if machines.is_this_one else 'its nodes'}."]
        raise UsageError("\n".join([*lines, *shortfalls(plan, short, prepared.model), _ANYWAY]))
    return plan


def describe(plan: Plan) -> str:
    """Return a line for the log: the settings that were chosen, and what they come to."""
    learner = plan.memory[0]
    room = f" of {readable(learner.room)}" if learner.room else ""
    needs = f"Each learner needs about {readable(learner.total.size)}{room}"
    if plan.kv_cache_tokens:
        needs += f", and each engine has a KV cache of about {plan.kv_cache_tokens:,} tokens"
    return f"Chose {as_overrides(plan.chosen) or 'no settings'}. {needs}."


def _is_short(budget: Budget, device: str) -> bool:
    """On a CPU the estimates are rough, and memory may be swapped, so only what is certain counts."""
    if device == "cuda" or budget.room is None:
        return not budget.fits
    return budget.key != "vllm_share" and budget.exact_size > budget.room
