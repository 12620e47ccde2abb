"""Split conformal prediction by every site for itself, and the mean of those thresholds."""

from dataclasses import dataclass

import numpy as np

from fluqlite.conformal.calibrator import Conformal, largest_thresholds
from fluqlite.conformal.scope import Scope
from fluqlite.engine.messages import Message
from fluqlite.engine.method import About, Fitted
from fluqlite.engine.query import Query
from fluqlite.engine.site import Site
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
        score: How badly a label fits a row; by default, the usual one for the task.
    """

    per_class: bool = False
    exact: bool = False
    scope = Scope.SITE
    about = About(
        name="local-conformal",
        family="conformal",
        paper="Papadopoulos et al. 2002",
        sends="its threshold, rounded up to a grid, and its number of scores",
        status="known-answer test",
    )

    async def find_thresholds(self, query: Query, told: Message) -> Fitted:
        replies = await query.ask(self.own_threshold, told, finite=False)
        self.warn_if_short({f"{name!r} has": r for name, r in replies.items()}, 1, query.schema)
        return Fitted(largest_thresholds(replies.values()), replies)

    def own_threshold(self, site: Site, told: Message) -> Message:
        """Site part: a threshold per group."""
        return self.pool([self.tallies(site, told)])

    def guarantee(self, fitted: Fitted) -> str | None:
        return f"{self.promise(fitted)}, at each site that took part in calibration."


@register
@dataclass(frozen=True)
class AveragedQuantiles(Local):
    r"""The plain mean of the sites' own thresholds. A baseline, with **no guarantee**.

    .. math:: \hat q = \frac{1}{K} \sum_k \hat q_k

    It can cover far too little when sites differ, and one small site makes it infinite.
    """

    scope = Scope.NONE
    about = About(
        name="averaged-quantiles",
        family="conformal",
        paper="Lu and Kalpathy-Cramer 2021",
        sends=Local.about.sends,
        status="known-answer test",
    )

    async def find_thresholds(self, query: Query, told: Message) -> Fitted:
        local = await super().find_thresholds(query, told)
        mean = np.mean([own["thresholds"] for own in local.personal.values()], axis=0)
        return Fitted(local.shared | {"thresholds": mean})

    def guarantee(self, fitted: Fitted) -> None:
        return None
