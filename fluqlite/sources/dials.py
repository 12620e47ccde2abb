"""One experiment, with a dial for each source of uncertainty."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from fluqlite.checks import in_range
from fluqlite.data import corruptions
from fluqlite.data.federation import Federation
from fluqlite.engine.run import Run
from fluqlite.engine.train import train
from fluqlite.engine.training.local import LocalTraining, default_training
from fluqlite.engine.transforms import Transform
from fluqlite.metrics import accuracy
from fluqlite.sources.aggregation import LostUpdates, Quantize
from fluqlite.sources.decomposition import decompose
from fluqlite.sources.hierarchy import HierarchicalEnsemble


@dataclass(frozen=True)
class Dials:
    """Settings for the six factors of Zeng et al. (2025), and for the amount of data.

    At their defaults the dials leave the data and the training as they are. Simulation only.

    Args:
        population: Factor I. The ``amount`` of :func:`shift_populations`, by the target.
        scanner: Factor I. The ``amount`` of :func:`shift_scanners`.
        noise: Factor II. The ``amount`` of :func:`add_noise`.
        missing: Factor II. The ``share`` of :func:`drop_values`.
        label_errors: Factor II. The ``share`` of :func:`flip_labels`.
        step_size: Factor III. Multiplies the learning rate, and so the noise of each step.
        bits: Factor IV. The bits of :class:`Quantize`.
        lost_updates: Factor IV. The ``chance`` of :class:`LostUpdates`.
        personal_epochs: Factor V. How long each site tunes its own copy of the model.
        deployment: Factor VI. The ``amount`` of :func:`shift_deployment`.
        patients: The share of training patients that :func:`thin_training` keeps.
    """

    population: float | None = None
    scanner: float = 0.0
    noise: float = 0.0
    missing: float = 0.0
    label_errors: float = 0.0
    step_size: float = 1.0
    bits: int | None = None
    lost_updates: float = 0.0
    personal_epochs: int = 1
    deployment: float = 0.0
    patients: float = 1.0

    def __post_init__(self) -> None:
        in_range("step_size", self.step_size, above=0)

    def apply(self, federation: Federation, seed: int = 0) -> Federation:
        """Return the federation with the dials that act on data turned."""
        if self.population is not None:
            federation = corruptions.shift_populations(federation, self.population, seed=seed)
        for change, amount in (
            (corruptions.shift_scanners, self.scanner),
            (corruptions.add_noise, self.noise),
            (corruptions.drop_values, self.missing),
            (corruptions.flip_labels, self.label_errors),
            (corruptions.shift_deployment, self.deployment),
        ):
            federation = change(federation, amount, seed=seed) if amount else federation
        return corruptions.thin_training(federation, self.patients, seed=seed)

    def measure(
        self,
        federation: Federation,
        *,
        members: int = 8,
        local: LocalTraining | None = None,
        seed: int = 0,
        **options: Any,
    ) -> pd.Series:
        """Turn the dials, train a :class:`HierarchicalEnsemble`, and :func:`decompose`.

        Args:
            federation: The sites, before any dial is turned.
            members: The size of the ensemble.
            local: How sites train. By default, as they would on the federation as it was given.
            seed: Fixes the changes to the data, and the training.
            options: Further arguments of ``fluqlite.train``.

        Returns:
            The mean of each part over the test rows, and the global members' accuracy on them.
        """
        if not len(federation.pooled("test")):
            raise ValueError("The parts are measured on test rows, and no site has any.")
        local = local or default_training(federation.schema, len(federation.pooled("train")))
        transforms: list[Transform] = [] if self.bits is None else [Quantize(self.bits)]
        transforms += [LostUpdates(self.lost_updates)] if self.lost_updates else []
        changed = self.apply(federation, seed)
        run: Run = train(
            changed,
            HierarchicalEnsemble(members, self.personal_epochs),
            local=replace(local, lr=local.lr * self.step_size),
            transforms=transforms,
            seed=seed,
            **options,
        )
        test = changed.pooled("test")
        means = {name: part.mean() for name, part in decompose(run, test.x)._asdict().items()}
        return pd.Series(means | {"accuracy": accuracy(run.predict(test.x).probs, test.y)})
