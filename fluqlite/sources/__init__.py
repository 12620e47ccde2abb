"""Where uncertainty comes from."""

from fluqlite.data.corruptions import hold_out_class
from fluqlite.sources.aggregation import LostUpdates, Quantize

__all__ = ["LostUpdates", "Quantize", "hold_out_class"]
