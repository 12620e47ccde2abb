"""FedCor: choose sites whose losses move differently, by a Gaussian model of those moves."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from fluqlite.baselines.fedavg import FedAvg
from fluqlite.checks import in_range, whole_number
from fluqlite.data.preprocessing import MIN_PATIENTS
from fluqlite.engine.messages import Message
from fluqlite.engine.method import About, Fitted
from fluqlite.engine.network import average_weights, weights_in
from fluqlite.engine.server import Server
from fluqlite.engine.site import Site
from fluqlite.engine.training.losses import TASK_LOSSES
from fluqlite.settings import register


def choose_sites(
    covariance: np.ndarray, shares: np.ndarray, appeal: np.ndarray, count: int
) -> list[int]:
    """Take, in turn, the site whose progress says most about the whole, given those taken."""
    chosen: list[int] = []
    for _ in range(count):
        gains = appeal * (shares @ covariance) / np.sqrt(covariance.diagonal().clip(1e-300))
        gains[chosen] = -np.inf
        best = int(gains.argmax())
        chosen.append(best)
        covariance = (
            covariance - np.outer(covariance[best], covariance[best]) / covariance[best, best]
        )
    return chosen


@register
@dataclass(frozen=True)
class FedCor(FedAvg):
    r"""FedAvg in which only some sites train in a round, chosen to complement each other.

    The changes of the sites' losses over a round are modelled as Gaussian, with covariance
    :math:`\Sigma = X^\top X + \sigma^2 I`. The server repeatedly takes the site that maximises

    .. math:: \beta^{t_k} \sum_i \pi_i \Sigma_{ik} \big/ \sqrt{\Sigma_{kk}}

    and conditions :math:`\Sigma` on it; :math:`t_k` counts its turns since the last probe. In a
    probing round the sites are drawn at random, and all report their loss before and after.
    The model is of losses: predictions carry no uncertainty of their own.

    Args:
        share: The share of sites that train in a round, unless ``sites_per_round`` leaves some out.
        warm_up: The first rounds, which all probe.
        probe_every: The rounds between later probes.
        rank: The length of a site's embedding, a column of :math:`X`.
        noise: :math:`\sigma`.
        annealing: :math:`\beta`, which gives other sites their turn.
        discount: What a probe weighs against the next one.
    """

    share: float = 0.5
    warm_up: int = 8
    probe_every: int = 5
    rank: int = 15
    noise: float = 0.01
    annealing: float = 0.5
    discount: float = 0.95
    about = About(
        name="fedcor",
        family="bayes",
        paper="Tang et al. 2022",
        sends="weights and row count when chosen; its mean training loss in probing rounds",
        status="known-answer test; selection checked against the authors' code",
        departures=(
            "The embeddings have their maximum-likelihood value in closed form, not by Adam. "
            "The warm-up is shorter and the annealing stronger, for runs of tens of rounds."
        ),
    )

    def __post_init__(self) -> None:
        for name in ("share", "annealing", "discount"):
            in_range(name, getattr(self, name), above=0, most=1)
        whole_number("warm_up", self.warm_up, least=2)
        whole_number("probe_every", self.probe_every)
        whole_number("rank", self.rank)
        in_range("noise", self.noise, above=0)

    def covariance(self, changes: np.ndarray) -> np.ndarray:
        """The most likely covariance, given the loss changes (probes, sites), oldest first."""
        weights = self.discount ** np.arange(len(changes))[::-1]
        scatter = np.atleast_2d(np.cov(changes, rowvar=False, aweights=weights, ddof=0))
        values, vectors = (part[..., -self.rank :] for part in np.linalg.eigh(scatter))
        signal = vectors * (values - self.noise**2).clip(0) @ vectors.T
        return signal + self.noise**2 * np.eye(len(scatter))

    async def start(self, server: Server) -> Message:
        counts = {name: np.zeros(len(server.sites)) for name in ("recent", "turns")}
        return {
            **await super().start(server),
            **counts,
            "changes": np.zeros((0, len(server.sites))),
        }

    async def round(self, server: Server, state: Message) -> Message:
        sites, weights, changes = server.sites, weights_in(state), state["changes"]
        is_limited = len(server.selected) < len(sites)
        count = len(server.selected) if is_limited else ceil(self.share * len(sites) - 1e-9)
        since = server.round - self.warm_up
        if probes := since <= 0 or since % self.probe_every == 0 or not len(changes):
            before = await server.ask(self.report, weights, sites=sites)
            chosen = server.rng("probe").permutation(list(before))[:count].tolist()
        else:
            sizes = np.array([server.sizes.get(name, 0) for name in sites])
            appeal = self.annealing ** state["recent"]
            numbers = choose_sites(self.covariance(changes), sizes / sizes.sum(), appeal, count)
            chosen = [sites[number] for number in numbers]
        replies = await server.ask(self.update, weights, sites=chosen)
        weights, took_part = average_weights(replies), np.isin(sites, list(replies))
        recent = state["recent"] + np.isin(sites, chosen)
        if probes:
            after = await server.ask(self.report, weights, sites=before)
            moved = [after[n]["loss"] - before[n]["loss"] if after.get(n) else 0.0 for n in sites]
            changes, recent = np.vstack([changes, moved]), np.zeros(len(sites))
        return {
            **weights,
            "changes": changes,
            "recent": recent,
            "turns": state["turns"] + took_part,
        }

    def report(self, site: Site, weights: Message) -> Message:
        """Site part: its mean training loss, unless that rests on too few patients."""
        if site.rows("train").patients < MIN_PATIENTS:
            return {}
        x, y = site.tensors()
        losses = TASK_LOSSES[site.schema.task](site.network.outputs(weights, x), y.cpu())
        return {"loss": losses.mean().item()}

    async def finish(self, server: Server, state: Message) -> Fitted:
        return Fitted({**weights_in(state), "changes": state["changes"], "turns": state["turns"]})
