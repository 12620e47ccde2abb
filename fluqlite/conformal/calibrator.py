"""What the conformal calibrators share: scoring a site's patients, and making sets."""

from dataclasses import dataclass, replace

import numpy as np

from fluqlite.checks import in_range
from fluqlite.conformal.ranks import conformal_rank, warn_too_few
from fluqlite.conformal.scores import lac
from fluqlite.data.schema import Schema
from fluqlite.engine.calibration import Calibrator, Inputs
from fluqlite.engine.messages import Message
from fluqlite.engine.prediction import Prediction
from fluqlite.engine.site import Site
from fluqlite.metrics.tally import Tally, tally


@dataclass(frozen=True)
class Conformal(Calibrator):
    """Makes the set of classes whose score is at most their entry of ``state["thresholds"]``."""

    alpha: float = 0.1
    per_class: bool = False
    exact: bool = False
    makes_sets = True

    def __post_init__(self) -> None:
        in_range("alpha", self.alpha, above=0, below=1)

    def tallies(self, site: Site) -> list[Tally]:
        """Count the scores of a site's calibration patients: all together, or class by class."""
        rows = site.rows("calibration").one_per_patient(site.rng("calibration row"))
        scores = lac(site.predict(rows).probs)[np.arange(len(rows)), rows.y]
        if np.isnan(scores).any():
            raise FloatingPointError(f"The model predicts NaN at {site.name!r}.")
        if not self.per_class:
            return [tally(scores, self.exact)]
        return [tally(scores[rows.y == c], self.exact) for c in range(len(site.schema.classes))]

    def warn_if_short(self, counts: dict[str, list[int]], sites: int, schema: Schema) -> None:
        """Name the groups, given their numbers of scores, whose thresholds are infinite."""
        groups = [f" of the class {c!r}" for c in schema.classes] if self.per_class else [""]
        short = [
            f"{holder} {count}{group}"
            for holder, held in counts.items()
            for group, count in zip(groups, held, strict=True)
            if conformal_rank(count, sites, self.alpha) > count
        ]
        if short:
            more = f", and {len(short) - 5} more groups fall short" if len(short) > 5 else ""
            warn_too_few(", ".join(short[:5]) + more, sites, self.alpha)

    def apply(self, state: Message, prediction: Prediction, inputs: Inputs) -> Prediction:
        return replace(prediction, sets=lac(prediction.probs) <= state["thresholds"])

    def promise(self) -> str:
        """The start of the guarantee, before its scope."""
        classes = ", whichever class that is" if self.per_class else ""
        level = f"{100 * (1 - self.alpha):.6g}%"
        return f"On average, at least {level} of sets hold the true class{classes}"
