"""A function in a user's file, as a value that can travel to a node that lacks the file."""

import ast
import hashlib
import importlib.abc
import importlib.util
import linecache
import os
import sys
import tokenize
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Self

_MODULE = "retainrl_user_"  # a prefix, so that a file named rewards.py or math.py hides nothing


class RewardError(Exception):
    """A user's function could not be loaded, or failed. The message names the place and the remedy."""


@dataclass(frozen=True)
class UserFunction:
    """`sources` has the text of the file, and of those that it imports from beside it or from its package.

    Their keys are paths from the file's folder, without `.py`. `package` is the outermost folder that an
    import treats as the file's package, if any does.
    """

    path: Path
    name: str
    sources: Mapping[str, str]
    package: Path | None = None

    @classmethod
    def read(cls, reference: str) -> Self:
        """Reads `file.py:function` without running it. The function defaults to `compute_score`."""
        file, name = split_reference(reference)
        path = Path(file).expanduser().resolve()
        sources: dict[Path, str] = {}
        waiting, packages = [path], set[Path]()
        while waiting:
            if (module := waiting.pop()) in sources:
                continue
            sources[module], imports = _read(module)
            for imported in imports:
                if not imported.level:
                    waiting += filter(Path.is_file, [path.with_name(f"{imported.module}.py")])
                if found := _in_package(module, imported):
                    packages.add(found[0])
                    waiting += found[1]
        by_key = {
            os.path.relpath(module.with_suffix(""), path.parent): source
            for module, source in sources.items()
            if module == path or module.stem != "__init__" or source.strip()
        }
        outermost = min(packages, key=lambda folder: len(folder.parts), default=None)
        return cls(path, name, by_key, outermost)

    def files(self) -> dict[Path, str]:
        """The text of each source file, by the place from which it was read."""
        return {
            Path(os.path.normpath(self.path.parent / f"{key}.py")): text for key, text in self.sources.items()
        }

    def load(self) -> Callable[..., Any]:
        """Runs the file in this process, and gives the function."""
        files = self.files()
        # Under their usual names the user's modules come last, so that they hide nothing that is installed.
        usual = {file.stem: file for file in files if file.parent == self.path.parent}
        if self.package:
            usual = _package_modules(self.package.name, self.package, files) | usual
            top = _MODULE + hashlib.sha256(repr((self.package, files)).encode()).hexdigest()[:8]
            private = _package_modules(top, self.package, files)
        else:
            private = {_MODULE + self.path.stem.replace(".", "_"): self.path}
        sys.meta_path.insert(0, _Importer(private, files))
        sys.meta_path.append(_Importer(usual, files))
        sys.path.append(str(self.path.parent))  # for packages beside the file, where there is a shared disk
        [name] = (name for name, file in private.items() if file == self.path)
        sys.modules.pop(name, None)  # another file may have had the name
        module = importlib.import_module(name)
        if not callable(function := getattr(module, self.name, None)):
            defined = [
                name for name, f in vars(module).items() if getattr(f, "__module__", "") == module.__name__
            ]
            raise RewardError(
                f"{self.path} has no function {self.name}. It has {', '.join(defined) or 'none'}."
            )
        return function

    def __str__(self) -> str:
        return f"{self.path.name}:{self.name}"


def split_reference(reference: str) -> tuple[str, str]:
    """The file and the function's name."""
    file, _, name = (reference + ":compute_score" * reference.endswith(".py")).rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise RewardError(f"{reference!r} does not name a function. Write file.py:function.")
    return file, name


class _Import(NamedTuple):
    """`from MODULE import NAMES`, with `level` leading dots, or `import MODULE`."""

    module: str
    level: int = 0
    names: tuple[str, ...] = ()


def _read(path: Path) -> tuple[str, list[_Import]]:
    """The file's text, and its imports."""
    try:
        with tokenize.open(path) as file:
            source = file.read()
        nodes = list(ast.walk(ast.parse(source, path)))
    except OSError as error:
        raise RewardError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except (SyntaxError, ValueError) as error:
        raise RewardError(f"{path} is not valid Python: {error}.") from None
    plain = [_Import(alias.name) for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return source, plain + [
        _Import(node.module or "", node.level, tuple(alias.name for alias in node.names))
        for node in nodes
        if isinstance(node, ast.ImportFrom)
    ]


def _in_package(module: Path, imported: _Import) -> tuple[Path, list[Path]] | None:
    """For an import from a package that holds `module`: that package's folder, and the files that run."""
    parts = [part for part in imported.module.split(".") if part]
    if imported.level:
        package = module.parents[min(imported.level, len(module.parents)) - 1]
    else:
        regular = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), module.parents))
        if not regular or parts.pop(0) != (package := regular[-1]).name or _is_installed(package):
            return None
    inner = [package.joinpath(*parts[: count + 1]) for count in range(len(parts))]
    inner += [package.joinpath(*parts, name) for name in imported.names]
    files = [
        file for place in inner for file in (Path(f"{place}.py"), place / "__init__.py") if file.is_file()
    ]
    if not files and not imported.level:  # `from rewards import grade`, in a folder that is also `rewards`
        return None
    around = (folder / "__init__.py" for folder in module.parents if folder.is_relative_to(package))
    return package, [*filter(Path.is_file, around), *files]


def _is_installed(package: Path) -> bool:
    """Whether any process can import it. The working directory is not on every process's path."""
    spec = package.name.isidentifier() and importlib.util.find_spec(package.name)
    origin = Path(spec.origin).resolve().parent if spec and spec.origin else None
    return origin == package and package.parent != Path.cwd()


def _package_modules(top: str, package: Path, files: Iterable[Path]) -> dict[str, Path]:
    """The file of each module by its dotted name, when the package is called `top`."""
    modules = {}
    for file in files:
        parts = (top, *file.relative_to(package).parent.parts)
        for depth in range(1, len(parts) + 1):
            modules[".".join(parts[:depth])] = package.joinpath(*parts[1:depth], "__init__.py")
        if file.stem != "__init__":
            modules[".".join((*parts, file.stem.replace(".", "_")))] = file
    return modules


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports modules from the text that was read, since the files may be elsewhere or have changed."""

    def __init__(self, modules: Mapping[str, Path], sources: Mapping[Path, str]) -> None:
        self._modules, self._sources = modules, sources

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if (file := self._modules.get(name)) is None:
            return None
        spec = ModuleSpec(name, self, origin=str(file))
        if file.stem == "__init__":
            spec.submodule_search_locations = [str(file.parent)]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        path = self._modules[module.__name__]
        source, file = self._sources.get(path, ""), str(path)
        module.__file__ = file
        linecache.cache[file] = (len(source), None, source.splitlines(True), file)  # for tracebacks
        exec(compile(source, file, "exec"), vars(module))
