"""An ensemble's predictions, taught to one network."""

from dataclasses import dataclass, field, replace

from fluqlite.checks import in_range, whole_number
from fluqlite.engine.messages import Message
from fluqlite.engine.method import About, Fitted, Method
from fluqlite.engine.server import Server
from fluqlite.ensembles.distillation import distil, teacher_probs
from fluqlite.ensembles.global_models import GlobalEnsemble
from fluqlite.ensembles.members import Ensemble, unstack
from fluqlite.settings import register


@register
@dataclass(frozen=True)
class DistilledEnsemble(Method):
    r"""Trains an ensemble, then one student that imitates it on the server's public rows.

    .. math:: w = \arg\min_v -\sum_{x \in \text{public}} \sum_c
        \bar p(c \mid x) \log p(c \mid x, v)

    :math:`\bar p` is the members' mean probability; the public labels are not used. The student
    starts from the first member. It predicts in one pass, but has no disagreement to report, and
    it follows the ensemble only near the public rows.

    Args:
        teacher: The ensemble to train.
        epochs: The student's passes over the public rows.
        lr_factor: Multiplies the sites' learning rate, for the student.
    """

    teacher: Ensemble = field(default_factory=GlobalEnsemble)
    epochs: int = 20
    lr_factor: float = 0.3
    about = About(
        name="distilled-ensemble",
        family="ensembles",
        paper="Hinton et al. 2015",
        sends="what its teacher sends",
        status="known-answer test",
        departures="The temperature is 1, so that the student keeps the ensemble's calibration.",
    )
    needs_public = True

    def __post_init__(self) -> None:
        if not isinstance(self.teacher, Ensemble):
            raise TypeError(f"teacher must be an ensemble of networks, not {self.teacher!r}.")
        whole_number("epochs", self.epochs)
        in_range("lr_factor", self.lr_factor, above=0)

    async def start(self, server: Server) -> Message:
        return await self.teacher.start(server)

    async def round(self, server: Server, state: Message) -> Message:
        return await self.teacher.round(server, state)

    async def finish(self, server: Server, state: Message) -> Fitted:
        members = unstack((await self.teacher.finish(server, state)).shared["members"])
        probs = teacher_probs(server.network, members, server.tensors()[0]).mean(dim=0)
        # The teachers are already regularised; decay would pull the student away from them.
        lr = server.local.lr * self.lr_factor
        local = replace(server.local, epochs=self.epochs, steps=None, lr=lr, weight_decay=0)
        return Fitted((await distil(server, members[0], probs, local=local)).weights)
