"""An ensemble with one member per site, and no training in common."""

from dataclasses import dataclass

from fluqlite.baselines.alone import TrainsAlone
from fluqlite.engine.messages import Message
from fluqlite.engine.method import About, Fitted
from fluqlite.engine.server import Server
from fluqlite.engine.site import Site
from fluqlite.ensembles.members import Ensemble, stack
from fluqlite.settings import register


@register
@dataclass(frozen=True)
class LocalEnsemble(TrainsAlone, Ensemble):
    r"""Every site trains one member alone, from its own start, and all sites use all members.

    .. math:: p(y \mid x) = \frac{1}{K} \sum_k p(y \mid x, w_k)

    The members' disagreement reflects how the sites differ as well as how few rows each has.
    ``LocalOnly`` differs in that all sites share a start, and each then uses its own model.
    """

    shares_site_models = True
    about = About(
        name="local-ensemble",
        family="ensembles",
        paper="Linsner et al. 2021",
        sends="its final weights, once",
        status="known-answer test; the scheme as the survey describes it",
    )

    def hand_over(self, site: Site, message: Message) -> Message:
        """Site part: the site's weights."""
        return site.state.get("weights") or site.network.initial_weights("site", site.name)

    async def finish(self, server: Server, state: Message) -> Fitted:
        return Fitted({"members": stack((await server.ask(self.hand_over)).values())})
