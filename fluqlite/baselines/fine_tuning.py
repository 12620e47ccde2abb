"""Local fine-tuning of a federated model."""

from dataclasses import dataclass, replace

from fluqlite.baselines.fedavg import FedAvg
from fluqlite.checks import in_range, whole_number
from fluqlite.engine.messages import Message
from fluqlite.engine.method import About, Fitted
from fluqlite.engine.server import Server
from fluqlite.engine.site import Site
from fluqlite.settings import register


@register
@dataclass(frozen=True)
class FineTuning(FedAvg):
    r"""FedAvg, after which every site trains its own copy of the global model a little further.

    .. math:: w_k = \text{SGD}_k(w)

    ``predict(x, site=...)`` uses that site's copy, and ``predict(x)`` the global model.

    Args:
        epochs: The passes over the site's training rows.
        lr_factor: Multiplies the last round's learning rate.
    """

    epochs: int = 1
    lr_factor: float = 1.0
    about = About(
        name="fine-tuning",
        family="baselines",
        paper="Wang et al. 2019",
        sends="weights, row count; at the end its own weights",
        status="known-answer test",
    )

    def __post_init__(self) -> None:
        whole_number("epochs", self.epochs)
        in_range("lr_factor", self.lr_factor, above=0)

    async def finish(self, server: Server, state: Message) -> Fitted:
        return Fitted(state, await server.ask(self.personalize, state))

    async def join(self, server: Server, fitted: Fitted) -> dict[str, Message]:
        return await server.ask(self.personalize, fitted.shared)

    async def personalize(self, site: Site, message: Message) -> Message:
        """Site part: train the site's own copy."""
        lr = site.local.lr * self.lr_factor
        local = replace(site.local, epochs=self.epochs, steps=None, lr=lr)
        return (await site.fit(message, local=local)).weights
