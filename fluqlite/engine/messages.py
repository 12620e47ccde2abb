"""Messages: all that a site tells the server or hears from it, as named tensors and numbers."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

Message = dict[str, Any]
"""Maps names to tensors, NumPy arrays, plain numbers or further messages."""

_NUMBERS = (int, float, np.number, np.bool_)
_NUMBER_BYTES = 8


def entries(message: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every tensor and number with its dotted name."""
    for name, value in message.items():
        if isinstance(value, dict):
            yield from entries(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def measure(message: Message) -> tuple[tuple[str, int], ...]:
    """Return the payload bytes of each entry, and refuse what a message cannot hold."""
    if not isinstance(message, dict):
        raise TypeError(
            f"A message is a dict of tensors and numbers, not {type(message).__name__}."
        )
    sizes = []
    for name, value in entries(message):
        if isinstance(value, _NUMBERS):
            sizes.append((name, _NUMBER_BYTES))
        elif isinstance(value, Tensor) or (
            isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        ):
            sizes.append((name, value.nbytes))
        else:
            raise TypeError(
                f"The message entry {name!r} is a {type(value).__name__}. "
                "A message holds only tensors, numeric arrays and plain numbers."
            )
    return tuple(sizes)


def first_not_finite(message: Message) -> str | None:
    """Return the name of the first entry that holds NaN or infinity, if there is one."""
    for name, value in entries(message):
        if not isinstance(value, int):
            values = value.numpy(force=True) if isinstance(value, Tensor) else value
            if not np.isfinite(values).all():
                return name
    return None


def weighted_mean(messages: Mapping[str, Message], name: str, by: str = "rows") -> Tensor:
    """Average one tensor over the sites' messages, weighted by the number called ``by``."""
    total = sum(message[by] for message in messages.values())
    mean = torch.zeros_like(next(iter(messages.values()))[name])
    for message in messages.values():
        mean.add_(message[name], alpha=message[by] / total)
    return mean


def split_tensors(message: Message) -> tuple[dict[str, Any], bytes]:
    """Return a JSON outline of a message, and its tensors in the safetensors format."""
    tensors: dict[str, Tensor] = {}

    def outline(value: Any) -> Any:
        if isinstance(value, dict):
            return {"entries": {name: outline(item) for name, item in value.items()}}
        if isinstance(value, _NUMBERS):
            return value.item() if isinstance(value, np.generic) else value
        key, is_array = str(len(tensors)), isinstance(value, np.ndarray)
        tensor = torch.from_numpy(value.copy()) if is_array else value.detach().cpu()
        tensors[key] = tensor.clone(memory_format=torch.contiguous_format)
        return {"array" if is_array else "tensor": key}

    measure(message)
    return outline(message), safetensors.torch.save(tensors)


def join_tensors(outline: dict[str, Any], data: bytes) -> Message:
    """Invert :func:`split_tensors`."""
    tensors = safetensors.torch.load(data)

    def fill(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if "entries" in value:
            return {name: fill(item) for name, item in value["entries"].items()}
        return tensors[value["tensor"]] if "tensor" in value else tensors[value["array"]].numpy()

    return fill(outline)


def encode(message: Message) -> bytes:
    """Return a message as bytes: a line of JSON, then its tensors."""
    outline, data = split_tensors(message)
    return json.dumps(outline).encode() + b"\n" + data


def decode(encoded: bytes) -> Message:
    """Invert :func:`encode`."""
    outline, _, data = encoded.partition(b"\n")
    return join_tensors(json.loads(outline), data)
