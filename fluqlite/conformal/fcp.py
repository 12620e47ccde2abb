"""Federated conformal prediction."""

from dataclasses import dataclass

import numpy as np

from fluqlite.conformal.calibrator import Conformal
from fluqlite.conformal.ranks import conformal_rank
from fluqlite.engine.messages import Message
from fluqlite.engine.method import About, Fitted
from fluqlite.engine.query import Query
from fluqlite.engine.site import Site
from fluqlite.metrics.tally import at_rank, merge, total
from fluqlite.settings import register


@register
@dataclass(frozen=True)
class FCP(Conformal):
    r"""One threshold for all K sites, from their N calibration scores together.

    .. math:: \hat q = s_{(r)}, \qquad r = \lceil (1 - \alpha)(N + K) \rceil

    Coverage is at least :math:`1 - \alpha` for a patient who comes from site k with probability
    :math:`(n_k + 1) / (N + K)`. With exact scores and no ties it is at most
    :math:`1 - \alpha + K / (N + K)`. Nothing is promised for any one site.

    Args:
        alpha: The allowed miscoverage.
        per_class: Whether each class gets its own threshold, and so its own guarantee.
        exact: Whether sites send their exact scores, not counts on a grid.
    """

    about = About(
        name="fcp",
        family="conformal",
        paper="Lu et al. 2023",
        sends="counts of scores on a grid",
        status="known-answer test",
        departures="Scores are rounded up to a fixed grid, where the paper uses a quantile sketch.",
    )

    async def fit(self, query: Query) -> Fitted:
        replies = await query.ask(self.count_scores)
        sites = len(replies)
        pooled = [
            merge(group) for group in zip(*(r.values() for r in replies.values()), strict=True)
        ]
        counts = [total(group) for group in pooled]
        self.warn_if_short({"there are": counts}, sites, query.schema)
        thresholds = [at_rank(g, conformal_rank(total(g), sites, self.alpha)) for g in pooled]
        return Fitted({"thresholds": np.array(thresholds), "patients": np.array(counts)})

    def count_scores(self, site: Site, message: Message) -> Message:
        """Site part: a tally of scores per group."""
        return {str(group): counted for group, counted in enumerate(self.tallies(site))}

    def guarantee(self, fitted: Fitted) -> str:
        return (
            f"{self.promise()}, for the mixture of sites that calibration drew on. "
            "It need not hold at any one site."
        )
