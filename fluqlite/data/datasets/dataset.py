"""What is known about a data set before it is read, and what reading it gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fluqlite.data.arrays import read_sources
from fluqlite.data.datasets.files import File
from fluqlite.data.rows import Rows
from fluqlite.data.schema import Layout, Schema, Task

UNCONFIRMED = " (unconfirmed)"


@dataclass(frozen=True, eq=False)
class Contents:
    """All rows of a data set, before they are dealt and split.

    Attributes:
        schema: Their task, classes and shape.
        rows: The rows, with patient ids if the publisher gives any.
        site: The name of each row's natural site, if there are any.
        official: Each row's part of the publisher's split (``"train"``, ``"val"`` or ``"test"``),
            if there is one.
    """

    schema: Schema
    rows: Rows
    site: np.ndarray | None = None
    official: np.ndarray | None = None

    @classmethod
    def checked(
        cls,
        x: Any,
        y: Any,
        *,
        classes: Sequence[str] | None = None,
        task: Task = "classification",
        layout: Layout | None = None,
        ids: Any = None,
        site: np.ndarray | None = None,
        official: np.ndarray | None = None,
    ) -> "Contents":
        """Pass inputs and targets through the same checks as a user's own arrays."""
        patients = None if ids is None else {"the data": ids}
        schema, rows = read_sources(
            {"the data": (x, y)}, patients, task=task, classes=classes, layout=layout
        )
        return cls(schema, rows["the data"], site, official)

    def take(self, index: np.ndarray) -> "Contents":
        """Return the rows that an index or a boolean mask selects."""
        site, official = (None if a is None else a[index] for a in (self.site, self.official))
        return Contents(self.schema, self.rows.take(index), site, official)


@dataclass(frozen=True)
class DataSet:
    """A data set's description. Printing it gives the credit that its authors are owed.

    Attributes:
        name: The name that its federations carry.
        title: What the data are, and what is predicted.
        task: ``"classification"``, ``"regression"`` or ``"segmentation"``.
        citation: Whom to credit.
        licence: Its terms, marked where they were not confirmed at the source.
        sites: The number of sites that it has by default.
        natural: Whether those sites are real, not simulated.
        official: Whether the publisher supplies a split.
        files: What it needs in the data folder; nothing for a bundled set.
        read: Reads the paths of those files.
    """

    name: str
    title: str
    task: Task
    citation: str
    licence: str
    sites: int
    natural: bool = False
    official: bool = False
    files: tuple[File, ...] = field(default=(), repr=False)
    read: Callable[..., Contents] = field(kw_only=True, repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.title}. Source: {self.citation}. Licence: {self.licence}."

    @property
    def bundled(self) -> bool:
        """Whether it works with no file at all."""
        return not self.files

    @property
    def downloadable(self) -> bool:
        """Whether it has files, and all of them can be downloaded."""
        return bool(self.files) and all(file.url for file in self.files)
