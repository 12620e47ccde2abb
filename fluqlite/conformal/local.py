"""Split conformal prediction, by every site for itself."""

from dataclasses import dataclass

import numpy as np

from fluqlite.conformal.calibrator import Conformal
from fluqlite.conformal.ranks import conformal_rank
from fluqlite.engine.messages import Message
from fluqlite.engine.method import About, Fitted
from fluqlite.engine.query import Query
from fluqlite.engine.site import Site
from fluqlite.metrics.tally import at_rank, total
from fluqlite.settings import register


@register
@dataclass(frozen=True)
class Local(Conformal):
    r"""Each site takes its threshold from its own :math:`n_k` calibration scores.

    .. math:: \hat q_k = s_{k,(r)}, \qquad r = \lceil (1 - \alpha)(n_k + 1) \rceil

    Coverage is at least :math:`1 - \alpha` at each site. With no site named the largest threshold
    is used, which is valid at all of them. On a single site this is split conformal prediction.

    Args:
        alpha: The allowed miscoverage.
        per_class: Whether each class gets its own threshold, and so its own guarantee.
        exact: Whether the threshold is a patient's exact score, not the grid point above it.
    """

    about = About(
        name="local-conformal",
        family="conformal",
        paper="Papadopoulos et al. 2002",
        sends="its threshold, rounded up to a grid, and its number of scores",
        status="known-answer test",
    )

    async def fit(self, query: Query) -> Fitted:
        replies = await query.ask(self.own_threshold, finite=False)
        counts = {f"{name!r} has": reply["patients"].tolist() for name, reply in replies.items()}
        self.warn_if_short(counts, 1, query.schema)
        largest = np.max([reply["thresholds"] for reply in replies.values()], axis=0)
        return Fitted({"thresholds": largest}, replies)

    def own_threshold(self, site: Site, message: Message) -> Message:
        """Site part: a threshold per group."""
        groups = self.tallies(site)
        thresholds = [at_rank(g, conformal_rank(total(g), 1, self.alpha)) for g in groups]
        return {"thresholds": np.array(thresholds), "patients": np.array([*map(total, groups)])}

    def guarantee(self, fitted: Fitted) -> str:
        return f"{self.promise()}, at each site that took part in calibration."
