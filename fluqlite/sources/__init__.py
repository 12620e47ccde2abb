"""Where uncertainty comes from."""

from fluqlite.data.corruptions import hold_out_class

__all__ = ["hold_out_class"]
