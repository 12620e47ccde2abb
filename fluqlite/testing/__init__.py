"""The conformance check, for built-in methods and for your own."""

from fluqlite.testing.conformance import CHECKS, ConformanceError, check
from fluqlite.testing.fixtures import small_federation

__all__ = ["CHECKS", "ConformanceError", "check", "small_federation"]
