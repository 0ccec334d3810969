"""A function in a user's file, as a value that can travel to a node that lacks the file."""

import ast
import importlib.abc
import importlib.util
import linecache
import sys
import tokenize
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, Self

_MODULE = "retainrl_user_"  # a prefix, so that a file named rewards.py or math.py hides nothing


class RewardError(Exception):
    """A user's function could not be loaded, or failed. The message names the place and the remedy."""


@dataclass(frozen=True)
class UserFunction:
    """`sources` has the text of the file, and of each file beside it that it imports, by module name."""

    path: Path
    name: str
    sources: Mapping[str, str]

    @classmethod
    def read(cls, reference: str) -> Self:
        """Reads `file.py:function` without running it. The function defaults to `compute_score`."""
        file, name = split_reference(reference)
        path = Path(file).expanduser().resolve()
        sources: dict[str, str] = {}
        waiting = [path]
        while waiting:
            if (module := waiting.pop()).stem not in sources:
                sources[module.stem], imported = _read(module)
                waiting += filter(Path.is_file, (path.with_name(f"{other}.py") for other in imported))
        return cls(path, name, sources)

    def load(self) -> Callable[..., Any]:
        """Runs the file in this process, and gives the function."""
        importer = _Importer(self)
        sys.meta_path.append(importer)
        sys.path.append(str(self.path.parent))  # for packages beside the file, where there is a shared disk
        module = importlib.util.module_from_spec(ModuleSpec(_MODULE + self.path.stem, importer))
        sys.modules[module.__name__] = module
        importer.exec_module(module)
        if not callable(function := getattr(module, self.name, None)):
            own = [
                name for name, f in vars(module).items() if getattr(f, "__module__", "") == module.__name__
            ]
            raise RewardError(f"{self.path} has no function {self.name}. It has {', '.join(own) or 'none'}.")
        return function

    def __str__(self) -> str:
        return f"{self.path.name}:{self.name}"


def split_reference(reference: str) -> tuple[str, str]:
    """The file and the function's name."""
    file, _, name = (reference + ":compute_score" * reference.endswith(".py")).rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise RewardError(f"{reference!r} does not name a function. Write file.py:function.")
    return file, name


def _read(path: Path) -> tuple[str, list[str]]:
    """The file's text, and the modules that it imports."""
    try:
        with tokenize.open(path) as file:
            source = file.read()
        nodes = list(ast.walk(ast.parse(source, path)))
    except OSError as error:
        raise RewardError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except (SyntaxError, ValueError) as error:
        raise RewardError(f"{path} is not valid Python: {error}.") from None
    plain = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return source, plain + [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, function: UserFunction) -> None:
        self._function = function

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self._function.sources else None

    def exec_module(self, module: ModuleType) -> None:
        stem = module.__name__.removeprefix(_MODULE)
        source, file = self._function.sources[stem], str(self._function.path.with_name(f"{stem}.py"))
        module.__file__ = file
        linecache.cache[file] = (len(source), None, source.splitlines(True), file)  # for tracebacks
        exec(compile(source, file, "exec"), vars(module))
