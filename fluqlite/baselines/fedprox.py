"""FedProx."""

from dataclasses import dataclass

from fluqlite.baselines.fedavg import FedAvg
from fluqlite.checks import in_range
from fluqlite.engine.messages import Message
from fluqlite.engine.method import About
from fluqlite.engine.site import Site
from fluqlite.engine.training.rules import Rule, Step
from fluqlite.settings import register


@dataclass(frozen=True)
class Proximal(Rule):
    """Descends the loss plus ``mu / 2`` times the squared distance from ``memory["anchor"]``."""

    mu: float

    def update(self, step: Step) -> None:
        step.descend(step.gradient.add_(step.parameters - step.memory["anchor"], alpha=self.mu))


@register
@dataclass(frozen=True)
class FedProx(FedAvg):
    r"""FedAvg with a penalty that keeps each site near the global weights :math:`w`.

    .. math:: w_k \approx \arg\min_v\; F_k(v) + \tfrac{\mu}{2} \lVert v - w \rVert^2

    Args:
        mu: The strength of the penalty. At 0 this is FedAvg.
    """

    mu: float = 0.01
    about = About(
        name="fedprox",
        family="baselines",
        paper="Li et al. 2020",
        sends="weights, row count",
        status="known-answer test",
        departures="Sites are drawn uniformly and weighted by size, and all do the same epochs.",
    )

    def __post_init__(self) -> None:
        in_range("mu", self.mu, least=0)

    async def update(self, site: Site, message: Message) -> Message:
        anchor = {"anchor": message["parameters"]}
        trained = await site.fit(message, rule=Proximal(self.mu), memory=anchor)
        return {**trained.weights, "rows": site.size}
