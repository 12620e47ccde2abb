"""Noise in aggregation: replies that arrive rounded, or do not arrive."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fluqlite.checks import in_range, whole_number
from fluqlite.engine.messages import Message
from fluqlite.engine.server import Server
from fluqlite.engine.site import Site
from fluqlite.engine.transforms import Transform
from fluqlite.settings import register

_CODES = "packed"


@register
@dataclass(frozen=True)
class Quantize(Transform):
    r"""Sends each number as one of :math:`2^b` evenly spaced levels, packed into bytes.

    The levels span each vector's own range, and a number goes up or down at random so that its
    mean is unchanged (Suresh et al. 2017). Parameters that the site was sent travel back as their
    change, whose range is far smaller. Every single-precision tensor in a round's reply is
    treated so, except a network's buffers.

    Args:
        bits: The bits per number, :math:`b`, from 1 to 16.
    """

    bits: int = 8

    def __post_init__(self) -> None:
        whole_number("bits", self.bits)
        in_range("bits", self.bits, most=16)

    def send(self, site: Site, told: Message, reply: Message) -> Message:
        return self._encode(reply, told, site.rng("quantize"))

    def receive(
        self, server: Server, told: dict[str, Message], replies: dict[str, Message]
    ) -> dict[str, Message]:
        return {name: self._decode(reply, told[name]) for name, reply in replies.items()}

    def _encode(self, message: Message, told: Message, rng: np.random.Generator) -> Message:
        sent = dict(message)
        for name, value in sorted(message.items()):
            if isinstance(value, dict):
                sent[name] = self._encode(value, _within(told, name), rng)
            elif name != "buffers" and _is_vector(value):
                sent[name] = self._pack(value - _start(told, name, value.shape), rng)
        return sent

    def _decode(self, message: Message, told: Message) -> Message:
        received = dict(message)
        for name, value in message.items():
            if isinstance(value, dict) and _CODES in value:
                change = self._unpack(value)
                received[name] = change + _start(told, name, change.shape)
            elif isinstance(value, dict):
                received[name] = self._decode(value, _within(told, name))
        return received

    def _pack(self, values: Tensor, rng: np.random.Generator) -> Message:
        low, high = values.aminmax(dim=-1, keepdim=True)
        top = 2**self.bits - 1
        step = (high - low) / top
        place = ((values - low) / step).nan_to_num(0)  # NaN still reaches the server, in the step
        dither = torch.from_numpy(rng.random(values.shape))
        levels = (place + dither).clamp(0, top).int().numpy()
        planes = [np.packbits(levels >> bit & 1, axis=-1) for bit in range(self.bits)]
        return {_CODES: np.stack(planes), "length": values.shape[-1], "low": low, "step": step}

    def _unpack(self, packed: Message) -> Tensor:
        planes = np.unpackbits(packed[_CODES], axis=-1, count=packed["length"])
        levels = sum(plane.astype(np.int32) << bit for bit, plane in enumerate(planes))
        return packed["low"] + packed["step"] * torch.from_numpy(levels)


def _is_vector(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.float32 and value.numel() > 1


def _within(told: Message, name: str) -> Message:
    return told[name] if isinstance(told.get(name), dict) else {}


def _start(told: Message, name: str, shape: torch.Size) -> Tensor | float:
    """What a change is measured from. Only parameters have one: a variance must keep its range."""
    given = told.get(name)
    is_start = name == "parameters" and isinstance(given, Tensor) and given.shape == shape
    return told[name] if is_start else 0.0


@register
@dataclass(frozen=True)
class LostUpdates(Transform):
    """Loses each site's replies for a whole round, at random.

    Unlike a site that ``site_dropout`` takes offline, this one has trained and sent its bytes.

    Args:
        chance: How likely that is, for each site and round.
    """

    chance: float = 0.2

    def __post_init__(self) -> None:
        in_range("chance", self.chance, least=0, below=1)

    def receive(
        self, server: Server, told: dict[str, Message], replies: dict[str, Message]
    ) -> dict[str, Message]:
        arrives = {name: server.rng("lost", name).random() >= self.chance for name in replies}
        return {name: reply for name, reply in replies.items() if arrives[name]}
