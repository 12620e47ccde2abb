"""A record of a Markov chain that stays small however long the chain runs."""

import math

import torch
from torch import Tensor

from fluqlite.engine.messages import Message


def new_record() -> Message:
    """The record of a chain that has taken no step."""
    return {"steps": 0, "thin": 1, "kept": torch.empty(0)}


def recorded(record: Message, position: Tensor, draws: int, burn_in: float) -> Message:
    """The record after one more step. It holds evenly spaced positions from the whole chain.

    When more than twice ``draws`` would outlast the burn-in, every other one is dropped. So the
    record does not depend on how long the chain was planned to be, and a run can be extended.
    """
    steps, thin, kept = record["steps"] + 1, record["thin"], record["kept"]
    if steps % thin == 0:
        kept = torch.cat([kept, position[None]])
        if len(kept) >= 2 * math.ceil(draws / (1 - burn_in)):
            kept, thin = kept[1::2], 2 * thin
    return {"steps": steps, "thin": thin, "kept": kept}


def after_burn_in(record: Message, draws: int, burn_in: float) -> Tensor:
    """At most ``draws`` evenly spaced positions from after the chain's first share."""
    kept = record["kept"][int(burn_in * len(record["kept"])) :]
    chosen = torch.linspace(len(kept) - 1, 0, min(draws, len(kept))).round().long()
    return kept[chosen.flip(0)]
