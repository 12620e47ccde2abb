"""An ensemble with two levels: members that differ by chance, and sites that differ in fact."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fluqlite.checks import whole_number
from fluqlite.engine.batching import together
from fluqlite.engine.messages import Message
from fluqlite.engine.method import About, Fitted
from fluqlite.engine.server import Server
from fluqlite.engine.site import Site
from fluqlite.engine.training.local import LocalTraining
from fluqlite.ensembles.global_models import GlobalEnsemble
from fluqlite.ensembles.members import stack, unstack
from fluqlite.randomness import stream
from fluqlite.settings import register


@register
@dataclass(frozen=True)
class HierarchicalEnsemble(GlobalEnsemble):
    r"""A federated ensemble on resampled patients, of which every site then tunes its own copy.

    Member :math:`m` always trains on the same bootstrap resample of each site's patients, so the
    members differ as models from different samples of patients would. The :math:`K \times M`
    tuned models are what :func:`decompose` needs. With no site named, the :math:`M` global
    members predict.

    Args:
        members: The number of global models, :math:`M`.
        epochs: The passes over its resample with which a site tunes each member; may be 0.
        bootstrap: If false, all members train on all patients.
    """

    epochs: int = 1
    bootstrap: bool = True
    about = About(
        name="hierarchical-ensemble",
        family="sources",
        paper="",
        sends="every member's weights, row count; at the end its own copies",
        status="known-answer test",
        departures="Our own construction, for the hierarchy that Zeng et al. 2025 call for.",
    )
    tasks = ("classification", "regression")

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("epochs", self.epochs, least=0)

    async def update(self, site: Site, message: Message) -> Message:
        """Site part: train every member on its resample."""
        return {**await self._train(site, message, site.local), "rows": site.size}

    async def finish(self, server: Server, state: Message) -> Fitted:
        shared = (await super().finish(server, state)).shared
        return Fitted(shared, await server.ask(self.personalize, state) if self.epochs else {})

    async def personalize(self, site: Site, message: Message) -> Message:
        """Site part: tune the site's own copy of every member."""
        local = replace(site.local, epochs=self.epochs, steps=None)
        return {"members": await self._train(site, message, local)}

    async def _train(self, site: Site, members: Message, local: LocalTraining) -> Message:
        trained = await together(
            site.fit(weights, local=local, data=self._resample(site, number), member=number)
            for number, weights in enumerate(unstack(members))
        )
        return stack(own.weights for own in trained)

    def _resample(self, site: Site, member: int) -> tuple[Tensor, Tensor] | None:
        if not self.bootstrap:
            return None
        rows = site.rows("train")
        key = site.state.setdefault("resamples", int(site.rng("resamples").integers(1 << 62)))
        drawn = stream(key, member).integers(rows.patients, size=rows.patients)
        copies = np.bincount(drawn, minlength=rows.patients)[rows.patient]
        index = torch.from_numpy(np.repeat(np.arange(len(rows)), copies))
        x, y = site.tensors()
        return x[index], y[index]
