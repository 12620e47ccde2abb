"""Federated conformal prediction, and its form for masks."""

from dataclasses import dataclass

from fluqlite.conformal.calibrator import Conformal
from fluqlite.conformal.scope import Scope
from fluqlite.engine.messages import Message
from fluqlite.engine.method import About, Fitted
from fluqlite.engine.query import Query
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
        score: How badly a label fits a row; by default, the usual one for the task.
    """

    per_class: bool = False
    exact: bool = False
    scope = Scope.MIXTURE
    about = About(
        name="fcp",
        family="conformal",
        paper="Lu et al. 2023",
        sends="counts of scores on a grid",
        status="known-answer test",
        departures="Scores are rounded up to a fixed grid, where the paper uses a quantile sketch.",
    )

    async def find_thresholds(self, query: Query, told: Message) -> Fitted:
        sites = await self.gather(query, told)
        state = self.pool(sites.values())
        self.warn_if_short({"there are": state}, len(sites), query.schema)
        return Fitted(state)

    def guarantee(self, fitted: Fitted) -> str:
        return (
            f"{self.promise(fitted)}, for the mixture of sites that calibration drew on. "
            "It need not hold at any one site."
        )


@register
@dataclass(frozen=True)
class RiskControl(FCP):
    r"""Outlines that miss at most a share :math:`\alpha` of a patient's lesion, on average.

    .. math:: \hat q = \min \Big\{ t : \frac{\sum_i L_i(t) + K}{N + K} \le \alpha \Big\}

    :math:`L_i(t)` is the share of patient i's foreground that lies outside
    :math:`\{1 - p \le t\}`. This is :class:`FCP` with the score :class:`MissedPixels`, and it
    covers the same mixture. The bound is on the mean over patients, not on each one.
    """

    tasks = ("segmentation",)
    about = About(
        name="risk-control",
        family="conformal",
        paper="Angelopoulos et al. 2022",
        sends="its patients' summed shares of lesion pixels on a grid",
        status="known-answer test",
        departures="Adding K in place of 1 is our federated form. Patients with no lesion are "
        "left out, where the paper's loss would count them as covered.",
    )
