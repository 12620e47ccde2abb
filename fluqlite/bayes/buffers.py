"""Buffers, such as BatchNorm's statistics, have no posterior: they are averaged as in FedAvg."""

from collections.abc import Mapping

from torch import Tensor

from fluqlite.engine.messages import Message, weighted_mean


def buffers_in(message: Mapping[str, Tensor]) -> Message:
    """The entry ``"buffers"`` of a message, if it has one."""
    return {"buffers": message["buffers"]} if "buffers" in message else {}


def average_buffers(replies: Mapping[str, Message], sizes: Mapping[str, int]) -> Message:
    """The replies' buffers, if they have any, averaged by the sites' numbers of rows."""
    own = {
        name: {"buffers": reply["buffers"], "rows": sizes[name]}
        for name, reply in replies.items()
        if "buffers" in reply
    }
    return {"buffers": weighted_mean(own, "buffers")} if own else {}
