"""UM-pFSSL: a site with few labels borrows them from the peers that are surest of its patients."""

from dataclasses import dataclass, replace
from math import log

import numpy as np
import torch
from torch import Tensor

from fluqlite.checks import in_range, whole_number
from fluqlite.data.rows import Rows
from fluqlite.data.schema import Schema
from fluqlite.engine.messages import Message
from fluqlite.engine.method import About, Fitted
from fluqlite.engine.network import average_weights, weights_in
from fluqlite.engine.server import Server
from fluqlite.engine.site import Site
from fluqlite.engine.training.local import LocalTraining, default_training
from fluqlite.engine.training.losses import class_logits
from fluqlite.ensembles.distillation import SoftLabels
from fluqlite.ensembles.mc_dropout import MCDropout
from fluqlite.randomness import stream
from fluqlite.settings import register

_LEAST_RELATION = 1e-6


@register
@dataclass(frozen=True)
class UMPFSSL(MCDropout):
    r"""Every site keeps its own model, and a short list of helpers whose models suit its patients.

    Site :math:`k` scores helper :math:`j` by

    .. math:: R_{kj} = (1 - f)(1 - h_j) + f\, a_j ,

    where :math:`f` is its share of labelled rows, :math:`a_j` the helper's accuracy on them, and
    :math:`h_j` its mean MC-dropout entropy on the others, divided by :math:`\log C`. The site
    starts each round from the helpers' weights averaged by :math:`R`, and gives each unlabelled
    row the probabilities of the helper that is surest of it. Sites see each other's models, and
    a site without labels cannot tell a sure helper from a right one.

    Args:
        passes: The dropout masks per prediction.
        labelled: The share of training patients whose labels are read, or pairs of a site and its
            share; sites that are not named read all. ``is_labelled`` says which patients.
        helpers: The length of a site's list, itself included.
        trials: The other sites that it tries in each of the first ``search_rounds`` rounds.
        search_rounds: After these the lists stay as they are.
    """

    passes: int = 20
    labelled: float | tuple[tuple[str, float], ...] = 1.0
    helpers: int = 5
    trials: int = 2
    search_rounds: int = 10
    about = About(
        name="um-pfssl",
        family="bayes",
        paper="Shi et al. 2022",
        sends="its own weights, which other sites receive; its score of each helper",
        status="known-answer test; the paper as recalled, with only its abstract checked",
        departures=(
            "The form of the score is uncertain. Pseudo-labels are soft and start in round 2. "
            "Every helper is refreshed in every round."
        ),
    )
    tasks = ("classification",)

    def __post_init__(self) -> None:
        super().__post_init__()
        pairs = self.labelled if isinstance(self.labelled, tuple) else (("", self.labelled),)
        for pair in pairs:
            if not isinstance(pair, tuple) or len(pair) != 2:
                raise ValueError(f'labelled must hold pairs such as ("north", 0.1), not {pair!r}.')
            in_range("labelled", pair[1], least=0, most=1)
        for name in ("helpers", "trials", "search_rounds"):
            whole_number(name, getattr(self, name))

    def default_training(self, schema: Schema, rows: int) -> LocalTraining:
        """On tables the rate falls, or a site's last, unaveraged round overfits its few rows."""
        return replace(default_training(schema, rows), lr_decay=1.0 if schema.is_image else 0.9)

    def is_labelled(self, site: str, rows: Rows) -> np.ndarray:
        """Whether the label of each of a site's training rows is read."""
        shares = self.labelled
        share = dict(shares).get(site, 1.0) if isinstance(shares, tuple) else shares
        rank = stream("labelled", site).permutation(rows.patients)
        return rank[rows.patient] < round(share * rows.patients)

    async def start(self, server: Server) -> Message:
        if isinstance(self.labelled, tuple) and (odd := dict(self.labelled).keys() - server.sites):
            raise ValueError(f"labelled names {sorted(odd)}, but the sites are {server.sites}.")
        await super().start(server)
        return {"pool": {}, "relations": {}}

    async def round(self, server: Server, state: Message) -> Message:
        pool, each = state["pool"], {}
        for site in server.selected:
            names = [name for name in state["relations"].get(site, {}) if name != site]
            if server.round <= self.search_rounds:
                others = sorted(pool.keys() - {site, *names})
                names += server.rng(site).permutation(others).tolist()[: self.trials]
            each[site] = {"helpers": {name: pool[name] for name in names}}
        replies = await server.ask(self.update, each=each)
        return {
            "pool": pool | {site: weights_in(reply) for site, reply in replies.items()},
            "relations": state["relations"] | {s: r["relations"] for s, r in replies.items()},
        }

    async def update(self, site: Site, message: Message) -> Message:
        """Site part: score the offered models, keep the best, and train from their mixture."""
        models = dict(sorted(message["helpers"].items()))
        if "weights" in site.state:
            models[site.name] = site.state["weights"]
        (x, y), classes = site.tensors(), site.schema.outputs
        known = torch.from_numpy(self.is_labelled(site.name, site.rows("train"))).to(x.device)
        weights, relations = site.network.initial_weights(), dict[str, float]()
        targets, used = torch.eye(classes, device=x.device)[y], known
        if models:
            relations, guesses = self._consult(site, models, known)
            weights = average_weights({n: models[n] | {"R": r} for n, r in relations.items()}, "R")
            targets[~known], used = guesses.to(x.device), torch.ones_like(known)
        if used.any():
            data = x[used], targets[used]
            weights = (await site.fit(weights, loss=SoftLabels(), data=data)).weights
        site.state["weights"] = weights
        return weights | {"relations": relations}

    def _consult(
        self, site: Site, models: dict[str, Message], known: Tensor
    ) -> tuple[dict[str, float], Tensor]:
        """The scores of the helpers that stay, and the surest one's answer per unlabelled row."""
        (x, y), network, classes = site.tensors(), site.network, site.schema.outputs
        answers = network.outputs_of(models.values(), x[known])
        right = torch.stack([class_logits(own).argmax(1) == y[known].cpu() for own in answers])
        probs = torch.stack([self._mean_probs(site, own, x[~known]) for own in models.values()])
        entropy = torch.special.entr(probs).sum(dim=2) / log(classes)
        scores = (right.sum(dim=1) + (1 - entropy).sum(dim=1)) / len(y)
        names, values = list(models), scores.clamp(min=_LEAST_RELATION).tolist()
        ranked = sorted(range(len(names)), key=lambda j: (names[j] != site.name, -values[j]))
        stay = torch.tensor(ranked[: self.helpers])
        surest = stay[entropy[stay].argmin(dim=0)]
        return {names[j]: values[j] for j in stay}, probs[surest, torch.arange(len(surest))]

    def _mean_probs(self, site: Site, weights: Message, x: Tensor) -> Tensor:
        if not len(x):
            return torch.zeros(0, site.schema.outputs)
        return torch.from_numpy(
            self.predict(site.network, weights, x, "classification").probs
        ).float()

    async def finish(self, server: Server, state: Message) -> Fitted:
        pool = state["pool"]
        if not pool:
            return Fitted(server.network.initial_weights())
        shared = average_weights({n: own | {"rows": server.sizes[n]} for n, own in pool.items()})
        return Fitted(
            shared, {n: own | {"relations": state["relations"][n]} for n, own in pool.items()}
        )

    async def join(self, server: Server, fitted: Fitted) -> dict[str, Message]:
        pool = {name: weights_in(own) for name, own in fitted.personal.items()}
        return await server.ask(self.update, {"helpers": pool})
