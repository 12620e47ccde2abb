"""Changes to the sites' replies on their way to the server, written once for every method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from fluqlite.engine.messages import Message
from fluqlite.settings import describe

if TYPE_CHECKING:
    from fluqlite.engine.server import Server
    from fluqlite.engine.site import Site


@dataclass(frozen=True)
class Transform:
    """A frozen dataclass of settings, with one part at each end of the line.

    Sites apply a run's transforms in order, the ledger counts what comes out, and the server
    applies them in reverse. Neither part may change the messages that it is given.

    Attributes:
        stages: When it applies, out of ``"start"`` (which includes the scaling statistics),
            ``"round"``, ``"finish"`` and ``"validation"``.
    """

    stages: ClassVar[tuple[str, ...]] = ("round",)

    def send(self, site: "Site", told: Message, reply: Message) -> Message:
        """Site part: return what leaves the site in place of ``reply``, its answer to ``told``.

        It runs once for each reply, and may use ``site.rng``, ``site.state`` and ``site.spent``.
        """
        return reply

    def receive(
        self, server: "Server", told: dict[str, Message], replies: dict[str, Message]
    ) -> dict[str, Message]:
        """Server part: return the replies that the method gets, by site.

        A site that is left out has sent its bytes, but its state goes back to what it was.
        """
        return replies


def read_transforms(transforms: Sequence[Transform]) -> tuple[Transform, ...]:
    """Return the transforms as a tuple, once it is clear that a run can use and record them."""
    listed = tuple(transforms) if isinstance(transforms, list | tuple) else None
    if listed is None or not all(isinstance(transform, Transform) for transform in listed):
        raise TypeError(
            f"transforms must be a list such as [fq.sources.Quantize(bits=8)], not {transforms!r}."
        )
    describe(listed)
    return listed
