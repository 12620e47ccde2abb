"""Random streams named by a key, so that no result depends on the order of the work."""

from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence

Key = tuple[int | str, ...]


class _HashedKey(ISeedSequence):
    """Seeds a generator from a hash of the key, at a fraction of ``SeedSequence``'s cost."""

    def __init__(self, key: Key) -> None:
        self.text = "\0".join(map(str, key)).encode()

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        word = np.dtype(dtype)
        return np.frombuffer(blake2b(self.text).digest(), word.newbyteorder("<"), n_words)


def stream(*key: int | str) -> np.random.Generator:
    """Return the generator that belongs to ``key``, such as (seed, site, round, purpose).

    Equal keys give equal draws in any process; different keys give independent ones.
    """
    return np.random.Generator(np.random.PCG64(_HashedKey(key)))  # type: ignore[arg-type]


def seed_for(*key: int | str) -> int:
    """Return a 63-bit seed that belongs to ``key``, for generators of other libraries."""
    return int(_HashedKey(key).generate_state(1, np.uint64)[0]) >> 1
