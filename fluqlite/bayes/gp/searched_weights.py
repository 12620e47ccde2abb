"""Aggregation weights chosen by Bayesian optimisation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from fluqlite.baselines.fedavg import FedAvg
from fluqlite.checks import in_range, whole_number
from fluqlite.engine.messages import Message
from fluqlite.engine.method import About, Fitted
from fluqlite.engine.network import Weights, average_weights, weights_in
from fluqlite.engine.server import Server
from fluqlite.engine.training.losses import TASK_LOSSES
from fluqlite.settings import register

_CANDIDATES = 256
_RANDOM_TRIALS = 3


def expected_improvement(mean: np.ndarray, std: np.ndarray, best: float) -> np.ndarray:
    """How far a Gaussian is expected to fall below ``best``, counting no fall as 0."""
    z = (best - mean) / std.clip(1e-12)
    return (best - mean) * ndtr(z) + std * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


def minimize_over(candidates: np.ndarray, cost: Callable[[np.ndarray], float], trials: int) -> int:
    """The number of the best candidate found. The first few are tried in their order."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = kernels.RBF(np.sqrt(candidates.var(axis=0).sum()) + 1e-12)
    surrogate = GaussianProcessRegressor(kernel, alpha=1e-4, optimizer=None, normalize_y=True)
    costs = {n: cost(candidates[n]) for n in range(min(trials, 1 + _RANDOM_TRIALS))}
    while len(costs) < min(trials, len(candidates)):
        surrogate.fit(candidates[list(costs)], list(costs.values()))
        mean, std = surrogate.predict(candidates, return_std=True)
        gains = expected_improvement(mean, std, min(costs.values()))
        gains[list(costs)] = -np.inf
        best = int(gains.argmax())
        costs[best] = cost(candidates[best])
    return min(costs, key=costs.__getitem__)


@register
@dataclass(frozen=True)
class SearchedWeights(FedAvg):
    r"""FedAvg whose server searches, in every round, for the best share to give each site.

    .. math:: w \leftarrow \sum_k a_k w_k, \qquad
        a = \arg\min_a \text{public loss}\Big(\sum_k a_k w_k\Big)

    A Gaussian process models that loss, and the next shares tried are those with the greatest
    expected improvement. FedAvg's shares are tried first, so no round does worse than they would
    on the public rows. ``fitted.shared["shares"]`` has each site's mean share.

    Args:
        trials: The sets of shares that are tried in a round.
        reach: Candidates are FedAvg's shares, each times at most this factor or its inverse, and
            rescaled to add up to 1.
    """

    trials: int = 10
    reach: float = 10.0
    about = About(
        name="searched-weights",
        family="bayes",
        paper="after Zang et al. 2022",
        sends="weights, row count",
        status="known-answer test; built from the survey's description, not the paper",
        departures="Shares are scored on public rows. The paper's PCA compression is left out.",
    )
    needs_public = True

    def __post_init__(self) -> None:
        whole_number("trials", self.trials)
        in_range("reach", self.reach, above=1)

    async def start(self, server: Server) -> Message:
        return {**await super().start(server), "shares": dict.fromkeys(server.sites, 0.0)}

    async def round(self, server: Server, state: Message) -> Message:
        replies, (x, y) = await server.ask(self.update, weights_in(state)), server.tensors()

        def mixed(shares: np.ndarray) -> Weights:
            pairs = zip(replies.items(), shares.tolist(), strict=True)
            return average_weights({n: reply | {"share": a} for (n, reply), a in pairs}, "share")

        def public_loss(shares: np.ndarray) -> float:
            outputs = server.network.outputs(mixed(shares), x)
            return TASK_LOSSES[server.schema.task](outputs, y.cpu()).mean().item()

        powers = server.rng("candidates").uniform(-1, 1, (_CANDIDATES, len(replies)))
        powers[0] = 0
        candidates = np.array([reply["rows"] for reply in replies.values()]) * self.reach**powers
        candidates /= candidates.sum(axis=1, keepdims=True)
        best = candidates[minimize_over(candidates, public_loss, self.trials)]
        given = dict(zip(replies, best.tolist(), strict=True))
        totals = {name: total + given.get(name, 0.0) for name, total in state["shares"].items()}
        return {**mixed(best), "shares": totals}

    async def finish(self, server: Server, state: Message) -> Fitted:
        rounds = sum(state["shares"].values()) or 1.0
        return Fitted(
            state | {"shares": {n: total / rounds for n, total in state["shares"].items()}}
        )
