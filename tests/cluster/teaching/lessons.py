"""Lessons that a two-layer model learns in a few dozen updates."""

import json

SKILLS = {"up": "name the way up", "down": "name the way down", "far": "how far is it to"}
RECIPE = """\
model: {model}
lessons:
  - {{name: up, examples: up.jsonl, panel: up-panel.jsonl}}
  - {{name: down, examples: down.jsonl, panel: down-panel.jsonl}}
teach: {{adapters: 3, lr: 1e-3, lora: {{rank: 8}}, loss_every: 10, sentinel: null}}
rollout: {{engine: transformers, max_new_tokens: 12}}
"""
ROWS = 48


def rows(name, numbers):
    return [{"prompt": f"{SKILLS[name]}: {number * 617 % 1009}", "gold": name} for number in numbers]


def write(file, lines):
    file.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return file


def write_lessons(folder, model):
    for name in SKILLS:
        write(folder / f"{name}.jsonl", rows(name, range(ROWS)))
        write(folder / f"{name}-panel.jsonl", rows(name, range(100, 110)))
    (folder / "taught.yaml").write_text(RECIPE.format(model=model))
    return folder / "taught.yaml"


def lessons(folder, *names):
    """An override."""
    tables = [
        {"name": name, "examples": f"{folder / name}.jsonl", "panel": f"{folder / name}-panel.jsonl"}
        for name in names
    ]
    return f"lessons={json.dumps(tables)}"
