"""Tiny checkpoints as TRL, PEFT and verl save them. The model at step N is `tiny_model(seed=N)`."""

import json
import os
import tempfile
import warnings
from pathlib import Path

import torch
from torch import distributed, multiprocessing

from tests.tiny import tiny_model, tiny_tokenizer


def save_trl_steps(folder, steps, architecture="llama", **changes):
    """`checkpoint-N` folders of whole models, with the optimiser's file that nobody should copy."""
    for step in steps:
        place = Path(folder, f"checkpoint-{step}")
        tiny_model(architecture, seed=step, use_cache=False, **changes).save_pretrained(place)
        tiny_tokenizer().save_pretrained(place)
        torch.save({}, place / "optimizer.pt")
        (place / "trainer_state.json").write_text(json.dumps({"global_step": step}))
    return str(folder)


def tiny_adapter(base, seed=1, **settings):
    """A PEFT model over the folder `base`, with every trainable tensor moved from where it began."""
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    settings = {"r": 4, "lora_alpha": 8, "target_modules": "all-linear", "task_type": "CAUSAL_LM"} | settings
    torch.manual_seed(seed)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), LoraConfig(**settings))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return model.eval()


def save_adapter(folder, base, seed=1, **settings):
    tiny_adapter(base, seed, **settings).save_pretrained(folder)
    return str(folder)


def save_adapter_steps(folder, base, steps, **settings):
    """`checkpoint-N` folders of adapters. That of step N is `tiny_adapter(base, seed=N)`."""
    for step in steps:
        tiny_tokenizer().save_pretrained(
            save_adapter(Path(folder, f"checkpoint-{step}"), base, step, **settings)
        )
    return str(folder)


def train_with_trl(folder, base, lora=False):
    """Two steps of TRL's own SFT, each saved. Returns the trained model."""
    from datasets import Dataset
    from peft import LoraConfig
    from trl import SFTConfig, SFTTrainer

    settings = SFTConfig(
        str(folder),
        max_steps=2,
        save_steps=1,
        learning_rate=0.01,
        per_device_train_batch_size=2,
        gradient_checkpointing=False,
        bf16=False,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    trainer = SFTTrainer(
        base,
        settings,
        train_dataset=Dataset.from_dict({"text": ["1 and 2: 3", "2 and 2: 4"]}),
        peft_config=LoraConfig(r=4, task_type="CAUSAL_LM") if lora else None,
    )
    trainer.train()
    return trainer.model.eval()


def save_verl_steps(folder, steps, world_size=2, **settings):
    """`global_step_N/actor` folders, sharded by real FSDP over gloo. See `_save_step` for `settings`."""
    save_verl_runs({folder: (steps, settings)}, world_size)
    return str(folder)


def save_verl_runs(runs, world_size):
    """Several of them for one start of the ranks. `runs` maps a folder to its steps and settings."""
    # A fresh interpreter for each rank would import `transformers` again, and forking after torch has run
    # its threads can hang, so the ranks are forked from a server that has only imported it.
    multiprocessing.set_forkserver_preload([__name__, "transformers.models.llama.modeling_llama", "peft"])
    with tempfile.TemporaryDirectory() as scratch:
        arguments = (world_size, f"file://{scratch}/store", runs)
        multiprocessing.start_processes(_rank, arguments, world_size, start_method="forkserver")


def _rank(rank, world_size, store, runs):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", store, rank=rank, world_size=world_size)
    for folder, (steps, settings) in runs.items():
        for step in steps:
            _save_step(Path(folder), step, rank, world_size, **settings)
    distributed.barrier()
    distributed.destroy_process_group()


def _save_step(run, step, rank, world_size, version=2, replicas=1, lora_on=None, lora_only=False, **changes):
    """`replicas` above 1 is HSDP. With `lora_on`, a base's folder, the model is `tiny_adapter`'s."""
    from torch.distributed import fsdp

    shape, names = (replicas, world_size // replicas), ("ddp", "fsdp")
    kept = slice(replicas == 1, None)
    mesh = distributed.device_mesh.init_device_mesh("cpu", shape[kept], mesh_dim_names=names[kept])
    model = tiny_adapter(lora_on, step) if lora_on else tiny_model(seed=step, **changes)
    if version == 2:
        state = fsdp.fully_shard(model, mesh=mesh).state_dict()
    else:
        strategy = fsdp.ShardingStrategy["HYBRID_SHARD" if replicas > 1 else "FULL_SHARD"]
        wrapped = fsdp.FullyShardedDataParallel(
            model, device_id=torch.device("cpu"), device_mesh=mesh, sharding_strategy=strategy
        )
        with wrapped.state_dict_type(wrapped, fsdp.StateDictType.SHARDED_STATE_DICT):
            state = wrapped.state_dict()
    if lora_only:
        state = {name: tensor for name, tensor in state.items() if "lora_" in name}
    actor = run / f"global_step_{step}" / "actor"
    actor.mkdir(parents=True, exist_ok=True)
    torch.save(state, actor / f"model_world_size_{world_size}_rank_{rank}.pt")
    torch.save({}, actor / f"optim_world_size_{world_size}_rank_{rank}.pt")
    if rank == 0:
        for part in (model.config, model.generation_config, tiny_tokenizer()):
            part.save_pretrained(actor / "huggingface")
        (actor / "fsdp_config.json").write_text(
            json.dumps({"FSDP_version": version, "world_size": world_size})
        )
        if lora_on:
            (actor / "lora_train_meta.json").write_text(json.dumps({"r": 4, "lora_alpha": 8}))
        torch.save({}, actor.parent / "data.pt")
        (run / "latest_checkpointed_iteration.txt").write_text(str(step))
