"""Simulated false reports of scores, for seeing what they do to a threshold."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from fluqlite.checks import in_range
from fluqlite.conformal.ranks import patients_in
from fluqlite.metrics.tally import Tally, tally
from fluqlite.settings import register

Span = tuple[float, float]


@dataclass(frozen=True)
class Attack(ABC):
    """Replaces some sites' reports.

    Args:
        sites: The names of the sites that lie.
    """

    sites: tuple[str, ...]

    def __post_init__(self) -> None:
        if isinstance(self.sites, str):
            raise TypeError(f"sites must be a list of names, such as [{self.sites!r}].")
        object.__setattr__(self, "sites", tuple(sorted(self.sites)))

    @abstractmethod
    def report(self, own: Tally, honest: Tally, span: Span, rng: np.random.Generator) -> Tally:
        """What a liar sends, given its true scores, an honest site's and the scores' range."""

    def corrupt(
        self, reports: dict[str, Tally], span: Span, rng: np.random.Generator
    ) -> dict[str, Tally]:
        """Return all sites' reports as the server would receive them."""
        if unknown := sorted(set(self.sites) - set(reports)):
            raise ValueError(f"The attack names sites that did not report: {unknown}.")
        if not (honest := [own for name, own in reports.items() if name not in self.sites]):
            raise ValueError("The attack must leave at least one site honest.")
        copied = honest[rng.integers(len(honest))]
        return reports | {n: self.report(reports[n], copied, span, rng) for n in self.sites}


@register
@dataclass(frozen=True)
class CoverageAttack(Attack):
    """Reports every score as the lowest, which lowers the threshold and so the coverage."""

    def report(self, own: Tally, honest: Tally, span: Span, rng: np.random.Generator) -> Tally:
        return tally(np.full(patients_in(own), float(span[0])))


@register
@dataclass(frozen=True)
class EfficiencyAttack(Attack):
    """Reports every score as the highest, which makes the sets uselessly large."""

    def report(self, own: Tally, honest: Tally, span: Span, rng: np.random.Generator) -> Tally:
        return tally(np.full(patients_in(own), float(span[1])))


@register
@dataclass(frozen=True)
class GaussianAttack(Attack):
    """Adds Gaussian noise to every score, and clips it to the scores' range.

    Args:
        sites: The names of the sites that lie.
        noise: The standard deviation, as a share of that range.
    """

    noise: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        in_range("noise", self.noise, least=0)

    def report(self, own: Tally, honest: Tally, span: Span, rng: np.random.Generator) -> Tally:
        patients = np.arange(patients_in(own)) + 0.5
        scores = own["values"][np.searchsorted(np.cumsum(own["counts"]), patients)]
        return tally(np.clip(rng.normal(scores, self.noise * (span[1] - span[0])), *span))


@register
@dataclass(frozen=True)
class CopyAttack(Attack):
    """All liars repeat the report of one honest site, which is chosen at random."""

    def report(self, own: Tally, honest: Tally, span: Span, rng: np.random.Generator) -> Tally:
        return honest
