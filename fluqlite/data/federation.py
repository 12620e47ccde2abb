"""A federation: named sites that share a schema and keep their own rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from fluqlite.checks import in_range
from fluqlite.data.arrays import read_sources
from fluqlite.data.partitions import IID, Partition
from fluqlite.data.rows import Rows
from fluqlite.data.schema import Layout, Schema, Task
from fluqlite.data.splits import SPLITS, SiteData, Split, deal_to_sites, set_aside, split_site
from fluqlite.randomness import stream

OVERALL = "overall"


@dataclass(frozen=True, eq=False)
class Federation:
    """Sites with their training, validation, calibration and test rows.

    Attributes:
        sites: Each site's rows, by name.
        schema: The task, classes and input shape that they share.
        public: Rows that the server may use, from patients who are at no site.
        name: What results call this data set.
        exchangeable: Whether calibration and test rows were drawn from one pool. If they were
            not, as with a publisher's test split, no coverage guarantee is stated.
        draws: Per site, what fixed its split, so that another split of it can be recognised.
    """

    sites: Mapping[str, SiteData]
    schema: Schema
    public: Rows | None = None
    name: str = "arrays"
    exchangeable: bool = True
    draws: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if OVERALL in self.sites:
            raise ValueError(f"No site can be called {OVERALL!r}: tables use it for all sites.")

    @classmethod
    def from_arrays(
        cls,
        sites: Mapping[str, tuple[Any, Any]],
        ids: Mapping[str, Any] | None = None,
        *,
        validation: float = 0.15,
        calibration: float = 0.2,
        test: float = 0.2,
        public: float = 0.0,
        seed: int = 0,
        task: Task = "classification",
        classes: Sequence[Any] | None = None,
        layout: Layout | None = None,
    ) -> "Federation":
        """Build a federation from each site's inputs and targets.

        Args:
            sites: ``{name: (x, y)}``. ``x`` is a table (array or data frame, NaN for missing)
                or a stack of images; ``y`` holds labels, numbers or 0/1 masks.
            ids: ``{name: patient of each row}``. A patient's rows stay in one split. Ids are
                compared within a site only.
            validation: The share of each site's patients that chooses settings.
            calibration: The share that sets conformal thresholds.
            test: The share that scores. Any share may be 0; the rest trains.
            public: A share that is first taken from every site and given to the server.
            seed: Fixes the splits.
            task: ``"classification"``, ``"regression"`` or ``"segmentation"``.
            classes: The labels in column order, or names for the labels 0, 1, 2, ... By default
                such labels keep their numbers and any others are sorted.
            layout: The axes of one input, where its shape leaves them open; see ``Schema``.
        """
        schema, rows = read_sources(sites, ids, task=task, classes=classes, layout=layout)
        shares = {"validation": validation, "calibration": calibration, "test": test}
        return cls.from_rows(rows, schema, public=public, seed=seed, **shares)

    @classmethod
    def from_pooled(
        cls,
        x: Any,
        y: Any,
        ids: Any = None,
        *,
        sites: int,
        partition: Partition | None = None,
        validation: float = 0.15,
        calibration: float = 0.2,
        test: float = 0.2,
        public: float = 0.0,
        seed: int = 0,
        task: Task = "classification",
        classes: Sequence[Any] | None = None,
        layout: Layout | None = None,
    ) -> "Federation":
        """Deal one data set's patients out to simulated sites, IID unless ``partition`` is given.

        The other arguments are those of :meth:`from_arrays`.
        """
        patients = None if ids is None else {"the data": ids}
        schema, read = read_sources(
            {"the data": (x, y)}, patients, task=task, classes=classes, layout=layout
        )
        (rows,) = read.values()
        members = deal_to_sites(rows, task, sites, partition or IID(), seed)
        dealt = {name: rows.take(index) for name, index in members.items()}
        shares = {"validation": validation, "calibration": calibration, "test": test}
        return cls.from_rows(dealt, schema, public=public, seed=seed, **shares)

    @classmethod
    def from_rows(
        cls, sites: Mapping[str, Rows], schema: Schema, *, public: float, seed: int, **shares: float
    ) -> "Federation":
        """Split rows that already follow ``schema``; the shares are those of ``from_arrays``."""
        in_range("public", public, least=0, below=1)
        split, given = {}, {}
        for name, rows in sites.items():
            if public:
                rows, given[name] = set_aside(rows, [public], stream(seed, name, "public"))
            split[name] = split_site(rows, name, seed=seed, **shares)
        held_out = f"{sum(shares.values()):.6g} held out, {public:.6g} public"
        draws = {
            name: f"seed {seed}, {n.patients} patients, {held_out}" for name, n in sites.items()
        }
        joined = Rows.join([given[name] for name in sorted(given)]) if public else None
        return cls(split, schema, joined, draws=draws)

    def __getitem__(self, site: str) -> SiteData:
        if site not in self.sites:
            raise KeyError(f"There is no site {site!r}. The sites are {list(self.sites)}.")
        return self.sites[site]

    def __repr__(self) -> str:
        rows = sum(len(site[split]) for site in self.sites.values() for split in SPLITS)
        return f"Federation({self.name}: {len(self.sites)} sites, {rows} rows, {self.schema.task})"

    def pooled(self, split: Split) -> Rows:
        """All sites' rows of one split, in the order of the sites' names. Simulation only."""
        return Rows.join([self.sites[name][split] for name in sorted(self.sites)])

    def merged(self) -> "Federation":
        """The same rows and splits at a single site called ``"pooled"``. Simulation only."""
        return replace(self, sites={"pooled": SiteData(*map(self.pooled, SPLITS))})

    def sizes(self) -> pd.DataFrame:
        """The number of rows per site and split."""
        counts = [[len(site[split]) for split in SPLITS] for site in self.sites.values()]
        return pd.DataFrame(counts, pd.Index(list(self.sites), name="site"), list(SPLITS))

    def class_counts(self, split: Split = "train") -> pd.DataFrame:
        """The number of rows per site and class in one split."""
        if self.schema.task != "classification":
            raise ValueError(f"A {self.schema.task} task has no classes.")
        numbers = range(len(self.schema.classes))
        counts = [[(site[split].y == c).sum() for c in numbers] for site in self.sites.values()]
        index = pd.Index(list(self.sites), name="site")
        return pd.DataFrame(counts, index, list(self.schema.classes))
