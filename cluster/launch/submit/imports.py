"""The modules and packages beside a user's file that it imports, found without running it."""

import ast
from collections.abc import Iterator
from pathlib import Path


def with_imports(file: Path) -> set[Path]:
    found: set[Path] = set()
    waiting = [file]
    while waiting:
        if (module := waiting.pop()) not in found and module.is_relative_to(file.parent) and module.is_file():
            found.add(module)
            waiting += _candidates(module, file.parent)
    return found


def _candidates(module: Path, top: Path) -> Iterator[Path]:
    try:
        nodes = list(ast.walk(ast.parse(module.read_bytes())))
    except (SyntaxError, ValueError):  # the job reports it, if it is really imported
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _along(top, alias.name)
        elif isinstance(node, ast.ImportFrom):
            start = module.parents[min(node.level, len(module.parents)) - 1] if node.level else top
            for alias in node.names:
                yield from _along(start, f"{node.module or ''}.{alias.name}")


def _along(folder: Path, dotted: str) -> Iterator[Path]:
    for name in filter(None, dotted.split(".")):
        yield folder / f"{name}.py"
        folder /= name
        yield folder / "__init__.py"
