"""Longer experiments, and their stored results on the real data."""

from fluqlite.studies.store import results

__all__ = ["results"]
