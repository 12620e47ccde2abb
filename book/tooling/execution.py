"""One run of a notebook under papermill: timed, measured, and cleared of this machine's paths."""

import re
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import papermill
import psutil
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode

from book.tooling import BookError, notebooks, rules


class PeakMemory:
    """The most resident memory that this process's descendants held, sampled 20 times a second."""

    def __init__(self) -> None:
        self.bytes = 0
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)

    def __enter__(self) -> "PeakMemory":
        self._others = set(psutil.Process().children(recursive=True))
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _sample(self) -> None:
        while not self._done.wait(0.05):
            with suppress(psutil.Error):  # a process ended between listing and reading
                kernels = set(psutil.Process().children(recursive=True)) - self._others
                self.bytes = max(self.bytes, sum(p.memory_info().rss for p in kernels))


def execute(
    notebook: NotebookNode, parameters: Mapping, timeout: int, places: Mapping[str, Path]
) -> NotebookNode:
    """Run a notebook in an empty folder. Its outputs show `places` by name, not by path."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        source, folder = Path(temporary, "page.ipynb"), Path(temporary, "empty")
        folder.mkdir()
        notebooks.write(notebook, source)
        start = time.perf_counter()
        try:
            with PeakMemory() as peak:
                executed = papermill.execute_notebook(
                    source,
                    None,
                    dict(parameters),
                    cwd=folder,
                    progress_bar=False,
                    execution_timeout=timeout,
                    shutdown_kernel="immediate",
                    extra_arguments=["--log-level=ERROR", "--InteractiveShell.colors=nocolor"],
                )
        except (papermill.PapermillExecutionError, CellTimeoutError, DeadKernelError) as error:
            raise BookError(str(error)) from error
        seconds = time.perf_counter() - start
        local = {"TEMP": Path(temporary).parent, "PYTHON": Path(sys.prefix)}
        _hide_paths(executed, {**local, "~": Path.home(), **places, ".": folder})

    if problems := rules.output_problems(executed):
        raise BookError("\n".join(problems))
    del executed.metadata["papermill"]
    for cell in executed.cells:
        cell.metadata.pop("papermill", None)
        cell.metadata.pop("execution", None)
    executed.metadata["cost"] = {"seconds": seconds, "bytes": peak.bytes}
    return executed


def _hide_paths(executed: NotebookNode, places: Mapping[str, Path]) -> None:
    names = {
        spelling: name
        for name, path in places.items()
        for form in (path, path.resolve())
        for spelling in (str(form), form.as_posix(), repr(str(form))[1:-1])
        if len(form.parts) > 1
    }
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w.])({longest_first})(?![\w-])")

    def hide(text: str) -> str:
        return pattern.sub(lambda match: names[match[0]], text)

    for cell in executed.cells:
        if "injected-parameters" in notebooks.tags(cell):
            cell.source = hide(cell.source)
        for output in cell.get("outputs", []):
            if "text" in output:
                output.text = hide(output.text)
            for kind, value in output.get("data", {}).items():
                if kind.startswith("text/"):
                    output.data[kind] = hide(value)
