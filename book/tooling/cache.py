"""Executed pages, kept until anything that could change their outputs has changed."""

import hashlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from importlib.metadata import distributions
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from book.tooling import notebooks


class Cache:
    """One entry per page and set of parameters, so a trial run does not evict the real one."""

    def __init__(self, folder: Path, root: Path, data: list[Path]) -> None:
        self._folder = folder
        self._data = data
        runner = [Path(__file__).with_name(name) for name in ("execution.py", "rules.py")]
        self._software = _digest(
            {
                "code": [
                    (path.name, hashlib.sha256(path.read_bytes()).hexdigest())
                    for path in [*_files(root / "fluqlite"), *runner]
                ],
                "python": sys.version,
                "packages": sorted(f"{d.name}=={d.version}" for d in distributions()),
                "settings": {
                    name: value
                    for name, value in os.environ.items()
                    if name == "STRICT" or name.startswith("FLUQLITE_")
                },
            }
        )

    def get(self, page: str, source: NotebookNode, parameters: Mapping) -> NotebookNode | None:
        path = self._path(page, parameters)
        if not path.exists():
            return None
        executed = nbformat.read(path, as_version=4)
        return executed if executed.metadata.pop("key") == self._key(source) else None

    def put(
        self, page: str, source: NotebookNode, parameters: Mapping, executed: NotebookNode
    ) -> None:
        """Call this after the run, so that data which the page downloaded count as present."""
        entry = nbformat.from_dict(executed)
        entry.metadata["key"] = self._key(source)
        path = self._path(page, parameters)
        partial = path.with_suffix(f".{os.getpid()}.partial")
        notebooks.write(entry, partial)
        partial.replace(path)

    def _path(self, page: str, parameters: Mapping) -> Path:
        return self._folder / f"{page}.{_digest(parameters)[:8]}.ipynb"

    def _key(self, source: NotebookNode) -> str:
        files = [path for place in self._data for path in _files(place)]
        data = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        return _digest([source, self._software, data])


def _files(place: Path) -> Iterator[Path]:
    for path in [place, *sorted(place.rglob("*"))]:
        if path.is_file() and "__pycache__" not in path.parts:
            yield path


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
