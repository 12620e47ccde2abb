"""Splits by patient: into sites, and within a site into its four kinds of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from fluqlite.checks import in_range
from fluqlite.data.partitions import Partition
from fluqlite.data.rows import Rows
from fluqlite.data.schema import Task
from fluqlite.randomness import stream

Split = Literal["train", "validation", "calibration", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)


@dataclass(frozen=True, eq=False)
class SiteData:
    """One site's rows. No patient is in two of the four parts.

    Attributes:
        train: Fits the model and the preprocessing.
        validation: Chooses settings, such as a temperature or when to stop.
        calibration: Sets conformal thresholds, and nothing else.
        test: Only scores.
    """

    train: Rows
    validation: Rows
    calibration: Rows
    test: Rows

    def __getitem__(self, split: Split) -> Rows:
        if split not in SPLITS:
            raise ValueError(f"split must be one of {SPLITS}, not {split!r}.")
        return getattr(self, split)


def check_shares(validation: float, calibration: float, test: float) -> None:
    """Raise unless the shares leave patients to train on."""
    for part, share in (("validation", validation), ("calibration", calibration), ("test", test)):
        in_range(part, share, least=0, below=1)
    # Rounded, because 0.7 + 0.2 + 0.1 falls short of 1 in floating point.
    if round(validation + calibration + test, 9) >= 1:
        raise ValueError("validation, calibration and test add up to 1 or more: nothing to train.")


def check_partition(partition: Partition, task: Task) -> None:
    """Raise unless ``partition`` is a partition that suits the task."""
    if not isinstance(partition, Partition):
        raise TypeError(f"partition must be a partition such as Dirichlet(0.5), not {partition!r}.")
    if partition.needs_classes and task != "classification":
        raise ValueError(f"{type(partition).__name__} skews classes, and {task} has none.")


def set_aside(rows: Rows, shares: Sequence[float], rng: np.random.Generator) -> list[Rows]:
    """Return what remains, then a random group of patients for each share.

    At least one patient remains. Labels play no part, which keeps the groups exchangeable.
    """
    patient = rows.patient
    patients = int(patient.max(initial=-1)) + 1
    ends = np.minimum(np.rint(np.cumsum(shares) * patients), patients - 1)
    group = np.searchsorted(ends, rng.permutation(patients), side="right")[patient]
    return [rows.take(group == number) for number in (len(shares), *range(len(shares)))]


def split_site(
    rows: Rows, name: str, *, validation: float, calibration: float, test: float, seed: int
) -> SiteData:
    """Split one site's patients at random, by a stream that depends on the site's name."""
    check_shares(validation, calibration, test)
    train, *held = set_aside(rows, (test, calibration, validation), stream(seed, name, "split"))
    return SiteData(train, *reversed(held))


def deal_to_sites(
    rows: Rows, task: Task, sites: int, partition: Partition, seed: int
) -> dict[str, np.ndarray]:
    """Return the row numbers of each simulated site, keeping a patient's rows together."""
    check_partition(partition, task)
    first_row = np.unique(rows.patient, return_index=True)[1]
    labels = rows.y[first_row]
    if task == "segmentation":
        labels = labels.sum(axis=(1, 2))
    site = partition.assign(labels, sites, stream(seed, "partition"))[rows.patient]
    members = np.split(np.argsort(site, kind="stable"), np.cumsum(np.bincount(site))[:-1])
    digits = len(str(sites))
    return {f"site-{number:0{digits}}": index for number, index in enumerate(members, 1)}
