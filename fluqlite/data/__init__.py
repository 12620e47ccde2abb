"""Federations of sites, the ways to make one, and preprocessing."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["datasets"])
