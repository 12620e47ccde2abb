"""Tidy result files that name the command that made them, and runs that resume."""

from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

RESULTS = Path(__file__).parent / "results"


def results(name: str, folder: Path = RESULTS) -> pd.DataFrame:
    """Return a stored result. ``attrs["made_by"]`` has the command and versions that made it."""
    path = folder / f"{name}.csv"
    if not path.is_file():
        known = sorted(file.stem for file in folder.glob("*.csv"))
        raise ValueError(f"There is no stored result {name!r}. Choose from {known}.")
    with path.open(encoding="utf-8") as file:
        made_by = file.readline().removeprefix("# ").strip()
        table = pd.read_csv(file, keep_default_na=False, na_values=[""])
    table.attrs["made_by"] = made_by
    return table


def run_cells(
    name: str,
    command: str,
    cells: Iterable[Mapping[str, Any]],
    measure: Callable[..., pd.DataFrame],
    folder: Path = RESULTS,
) -> pd.DataFrame:
    """Store ``measure(**cell)`` for each cell that the result file does not have yet.

    A cell maps column names to text or numbers. Delete the file to start afresh.
    """
    path = folder / f"{name}.csv"
    table = results(name, folder) if path.exists() else pd.DataFrame()
    versions = ", ".join(f"{package} {version(package)}" for package in ("fluqlite", "torch"))
    for cell in cells:
        if not table.empty and (table[list(cell)] == pd.Series(cell)).all(axis=1).any():
            continue
        measured = measure(**cell).round(5)
        rows = measured.assign(**cell)[[*cell, *measured.columns]]
        table = pd.concat([table, rows], ignore_index=True)
        text = f"# {command} ({versions})\n" + table.to_csv(index=False, lineterminator="\n")
        partial = path.with_suffix(".partial")
        partial.write_text(text, encoding="utf-8", newline="\n")
        partial.replace(path)
    return results(name, folder)
