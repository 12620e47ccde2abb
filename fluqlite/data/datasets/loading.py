"""Loads a data set as a federation."""

import os
from dataclasses import replace
from typing import Any, Literal

from fluqlite.checks import in_range, whole_number
from fluqlite.data.datasets.bundled import BUNDLED
from fluqlite.data.datasets.dataset import DataSet
from fluqlite.data.datasets.dealing import federate
from fluqlite.data.datasets.files import DataUnavailable, data_folder, obtain
from fluqlite.data.datasets.registry import NameOrPath, describe
from fluqlite.data.federation import Federation
from fluqlite.data.partitions import IID, Natural, Partition
from fluqlite.data.splits import check_partition, check_shares


def load(
    name_or_path: NameOrPath,
    *,
    sites: int | None = None,
    partition: Partition | None = None,
    seed: int = 0,
    split: Literal["random", "official"] = "random",
    validation: float = 0.15,
    calibration: float = 0.2,
    test: float = 0.2,
    public: float = 0.0,
    max_patients: int | None = None,
) -> Federation:
    """Load a data set from the data folder, downloading it if it is not there.

    Args:
        name_or_path: A name from :func:`catalogue`, or an npz file in MedMNIST's format.
        sites: Deal the patients to this many simulated sites. With neither this nor
            ``partition``, a set that has natural sites keeps them.
        partition: How to deal them; IID by default.
        seed: Fixes the subsample, the sites and the splits.
        split: ``"random"`` pools all rows and splits each site by patient. ``"official"`` keeps
            the publisher's training and test rows, ignores ``test``, and divides the
            publisher's validation rows in the ratio of ``validation`` to ``calibration``.
            Its test rows may differ from its calibration rows, so coverage is not guaranteed.
        validation: The share of each site's patients that chooses settings.
        calibration: The share that sets conformal thresholds.
        test: The share that scores. Any share may be 0; the rest trains.
        public: A share that is first taken from every site and given to the server.
        max_patients: Use a random subsample of at most this many patients.

    Raises:
        DataUnavailable: A file is absent and cannot be downloaded. Nothing is substituted.
        DataCorrupt: A file is present, but damaged or different.
    """
    dataset = describe(name_or_path)
    whole_number("seed", seed, least=0)
    for name, count in (("sites", sites), ("max_patients", max_patients)):
        if count is not None:
            whole_number(name, count)
    check_shares(validation, calibration, test)
    in_range("public", public, least=0, below=1)
    if split not in ("random", "official"):
        raise ValueError(f'split must be "random" or "official", not {split!r}.')
    if split == "official" and not dataset.official:
        raise ValueError(f'{dataset.name} has no official split. Use split="random".')
    dealer = _choose_partition(dataset, sites, partition)
    federation = federate(
        dataset.read(*(obtain(file, data_folder()) for file in dataset.files)),
        sites=sites or dataset.sites,
        partition=dealer,
        official=split == "official",
        max_patients=max_patients,
        public=public,
        seed=seed,
        validation=validation,
        calibration=calibration,
        test=test,
    )
    return replace(federation, name=dataset.name)


def _choose_partition(
    dataset: DataSet, sites: int | None, partition: Partition | None
) -> Partition | None:
    """Return the partition that deals the patients, or ``None`` to keep the natural sites."""
    if partition is None:
        return None if dataset.natural and sites is None else IID()
    check_partition(partition, dataset.task)
    if not isinstance(partition, Natural):
        return partition
    if not dataset.natural:
        raise ValueError(f"{dataset.name} has no natural sites. Use a partition such as IID().")
    if sites not in (None, dataset.sites):
        raise ValueError(f"{dataset.name} has {dataset.sites} natural sites, not {sites}.")
    return None


def load_or_stand_in(name: NameOrPath, stand_in: str, **load_arguments: Any) -> Federation:
    """Load a data set, or a bundled one if it cannot be had. The result's ``name`` says which.

    The stand-in gets as many sites as the real set would have, and the same arguments of
    :func:`load`, less those that cannot apply to it. A damaged file is always an error.
    So is an unavailable set if the environment has ``STRICT=1``; with ``STRICT=downloadable``,
    only one that has a download.
    """
    strict = os.environ.get("STRICT", "")
    if strict not in ("", "0", "1", "downloadable"):
        raise ValueError(f"STRICT must be 0, 1 or downloadable, not {strict!r}.")
    bundled = {dataset.name: dataset for dataset in BUNDLED}
    if stand_in not in bundled:
        raise ValueError(f"stand_in must be one of {list(bundled)}, not {stand_in!r}.")
    try:
        return load(name, **load_arguments)
    except DataUnavailable:
        wanted = describe(name)
        if strict == "1" or (strict == "downloadable" and wanted.downloadable):
            raise
    partition = load_arguments.get("partition")
    has_classes = bundled[stand_in].task == "classification"
    if isinstance(partition, Natural) or (
        partition and partition.needs_classes and not has_classes
    ):
        partition = None
    sites = load_arguments.get("sites") or wanted.sites
    load_arguments.update(split="random", partition=partition, sites=sites)
    return load(stand_in, **load_arguments)
