"""Which local files go with a job, and what the job calls them."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.data.rows import is_saved_set
from benchmarks.data.sources import is_local
from cluster.launch.submit.imports import with_imports
from rewards.custom.user_code import RewardError, UserFunction
from sampling.records.errors import UsageError

# Ray's dashboard takes requests of up to 100 MiB, and Parquet does not compress again.
LIMIT = 100_000_000

# What is read of a run, or of another tool's output folder. A run's weights stay behind.
_RESULTS = (
    *("run.json", "recipe.yaml", "metrics.jsonl", "guard.jsonl", "samples/*.parquet"),
    *("panel-losses.jsonl", "cross-lesson.jsonl"),
    *("*.parquet", "[0-9]*.jsonl", "samples_*.jsonl", "*/samples_*.jsonl"),
)

_Contents = Callable[[Path], Iterable[Path]]


@dataclass(frozen=True)
class _Upload:
    place: str
    path: Path
    contents: _Contents
    # The folder whose layout the job's copy keeps, and the job's name for it.
    root: Path
    root_name: str


class Uploads:
    """Each kind of reference has a method, which gives the text that stands for it on the cluster.

    `place` is the option or key, for messages, and `folder` is what the text is relative to. Nothing is read
    or refused before `files`, because an override may yet replace what a recipe names.
    """

    def __init__(self, shared: Iterable[Path] = ()) -> None:
        self.recipes: dict[str, bytes] = {}
        self._shared = [_absolute(str(own), Path()) for own in shared]
        self._uploads: dict[str, _Upload] = {}
        self._folders: dict[Path, int] = {}

    def file(self, place: str, text: str, folder: Path) -> str:
        return self._add(place, text, folder, _file_or_saved_set)

    def data(self, place: str, text: str, folder: Path) -> str:
        return self.file(place, text, folder) if is_local(text, folder) else text

    def theorems(self, place: str, text: str, folder: Path) -> str:
        return self._add(place, text, folder, _theorems) if is_local(text, folder) else text

    def results(self, place: str, text: str, folder: Path) -> str:
        return self._add(place, text, folder, _results)

    def tree(self, place: str, text: str, folder: Path) -> str:
        return self._add(place, text, folder, visible_files)

    def function(self, place: str, text: str, folder: Path) -> str:
        """`file.py:function`. Anything else is the name of a built-in."""
        if not (match := re.fullmatch(r"(.*\.py)(:\w+)?", text)):
            return text
        file, path = match[1], _absolute(match[1], folder)
        if path.is_symlink():  # its imports are looked for beside what it points to
            file = str(path.resolve())
        return self._add(place, file, folder, _code, _package_of(path)) + (match[2] or "")

    def model(self, place: str, text: str, folder: Path) -> str:
        """A hub name, or a folder that may be followed by a step."""
        name, colon, step = text.partition(":")
        is_folder = name.startswith(".") or (name and os.path.isdir(folder / name))  # noqa: PTH112
        if name.startswith(("/", "~")) or "://" in text or not is_folder:
            return text
        return self._add(place, name, folder, _refuse_model) + colon + step

    def names(self) -> set[str]:
        return set(self._uploads)

    def forget(self, name: str) -> None:
        del self._uploads[name]

    def files(self) -> dict[str, Path]:
        """By their names in the job. Raises `UsageError` as soon as they come to more than `LIMIT`."""
        files: dict[str, Path] = {}
        size = 0
        for upload in self._uploads.values():
            try:
                for file in _listed(upload):
                    inside = upload.root_name / file.relative_to(upload.root)
                    if inside.as_posix() not in files:
                        files[inside.as_posix()] = file
                        size += file.stat().st_size
                    if size > LIMIT:
                        raise UsageError(
                            f"With {upload.path}, the upload is over its limit of {LIMIT // 10**6} MB. Give "
                            "it as a URL or a path on the cluster, or use --shared if the nodes can see it."
                        )
            except (UsageError, RewardError, OSError) as error:
                raise UsageError(f"In {upload.place}: {error}") from None
        return files

    def _add(
        self, place: str, text: str, folder: Path, contents: _Contents, package: Path | None = None
    ) -> str:
        if not text or "://" in text:
            return text
        path = _absolute(text, folder)
        if any(path.is_relative_to(shared) for shared in self._shared):
            return str(path)
        if text.startswith(("/", "~")) and not os.path.exists(path):  # noqa: PTH110 (it never raises)
            return text
        # Files keep their own and their folder's names, after which benchmarks and runs are called.
        path, root = (path.resolve(), package) if package else (path, path.parent)
        number = self._folders.setdefault(root, len(self._folders))
        root_name = f"uploads/{number}/" + (re.sub(r"[^\w.+@ -]", "_", root.name) or "_")
        name = f"{root_name}/{path.relative_to(root).as_posix()}"
        self._uploads[name] = _Upload(place, path, contents, root, root_name)
        return name


def visible_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def _absolute(text: str, folder: Path) -> Path:
    """Links are followed only where `..` depends on them: the nodes may know a folder by the link's name."""
    path = (folder / os.path.expanduser(text)).absolute()  # noqa: PTH111 (pathlib's raises for ~nobody)
    if ".." not in path.parts:
        return path
    after = len(path.parts) - path.parts[::-1].index("..")
    return Path(*path.parts[:after]).resolve().joinpath(*path.parts[after:])


def _listed(upload: _Upload) -> Iterable[Path]:
    if not upload.path.exists():
        raise UsageError(f"{upload.path} does not exist. If it is on the cluster, give its absolute path.")
    return upload.contents(upload.path)


def _file_or_saved_set(path: Path) -> Iterable[Path]:
    if path.is_file():
        return [path]
    if not is_saved_set(path):
        raise UsageError(f"{path} is neither a file nor a saved data set. Name a file.")
    return visible_files(path)


def _theorems(path: Path) -> Iterable[Path]:
    """A LaTeX file takes along those that it might include."""
    if path.suffix.lower() == ".tex":
        return (own for own in visible_files(path.parent) if own.suffix.lower() in (".tex", ".sty", ".cls"))
    return [path] if path.is_file() else visible_files(path)


def _results(path: Path) -> Iterable[Path]:
    if path.is_file() or is_saved_set(path):
        return _file_or_saved_set(path)
    if not (files := sorted({file for pattern in _RESULTS for file in path.glob(pattern)})):
        raise UsageError(f"{path} holds no samples. Give a run or eval directory, or a samples file.")
    return files


def _package_of(path: Path) -> Path | None:
    """The package from which a user's file imports. A file that cannot be read is refused by `_code`."""
    try:
        return UserFunction.read(str(path)).package
    except RewardError:
        return None


def _code(path: Path) -> Iterable[Path]:
    """A user's file, and those beside it or in its package that it imports."""
    function, files = UserFunction.read(str(path)), with_imports(path)
    if package := function.package:
        files |= function.files().keys()
        folders = {folder for file in files for folder in file.parents if folder.is_relative_to(package)}
        files |= set(filter(Path.is_file, (folder / "__init__.py" for folder in folders)))
    return sorted(files)


def _refuse_model(path: Path) -> Iterable[Path]:
    raise UsageError(
        f"{path} is a folder on this machine, and models are not uploaded. Give a hub name or an absolute "
        "path on the cluster, or use --shared if the nodes can see it."
    )
