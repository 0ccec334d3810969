from sampling.run.manifest import describe_files


def save(run, step, checkpoint=True, keep_state=None, text=None):
    """As a run saves: its state, perhaps a checkpoint, and then the record of both."""
    for part in ("state", "checkpoints")[: 1 + checkpoint]:
        (staged := run.staging(part, step)).mkdir(parents=True)
        (staged / "weights").write_text(text or str(step))
        lineage = {"digest": text or f"digest-{step}", "parent": None} if part == "checkpoints" else {}
        run.publish(part, step, files=describe_files(staged, ["weights"]), **lineage)
    run.commit(step, keep_state)
