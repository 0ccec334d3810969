"""A tiny job, and the ways that a user would run it."""

import json
import subprocess
import sys
from pathlib import Path

RETAINRL = str(Path(sys.executable).with_name("retainrl"))
CHECKOUT = Path(__file__).resolve().parents[2]
FORMAT_1 = CHECKOUT / "tests/sampling/records/format-1"

# Eight rows at four a step: the checkpoints fall at, and between, the ends of epochs.
RECIPE = """\
model: {model}
data: {{train: [train.jsonl]}}
prompt: {{instruction: null}}
train: {{steps: 9, prompts_per_step: 4, lr: 3e-3, warmup_steps: 2, schedule: cosine, micro_batch_tokens: 150}}
rollout: {{engine: transformers, samples: 8, max_new_tokens: 12, temperature: 1.3}}
checkpoints: {{every: 2}}
eval: {{benchmarks: {{heldout: heldout.jsonl}}, samples: 4, temperature: 1.0}}
"""


def write_job(folder, model):
    for name, numbers in {"train": range(1, 5), "heldout": range(5, 9)}.items():
        rows = [{"prompt": f"{n} is {m}", "gold": n == m, "group": str(n)} for n in numbers for m in (n, 0)]
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "tiny.yaml").write_text(RECIPE.format(model=model))
    return folder / "tiny.yaml"


def retainrl(*arguments, status=0, program=(RETAINRL,), **options):
    result = subprocess.run(
        [*program, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result
