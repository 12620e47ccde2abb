"""Cores, threads, devices and torch's global generator."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch


@cache
def available_cores() -> int:
    """The cores that this process may use, within any container's limit."""
    from joblib import cpu_count

    return cpu_count()


def default_workers() -> int:
    """The available cores, or fewer if torch's thread count (``OMP_NUM_THREADS``) says so."""
    return min(available_cores(), torch.get_num_threads())


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Set torch's thread count for a block, and then restore the caller's."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def seeded_torch(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's global generator for a block, and then restore the caller's state."""
    if device is None or device.type == "cpu":
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    else:
        with seeded_torch(seed), torch.random.fork_rng([device], device_type=device.type):
            state = torch.Generator(device).manual_seed(seed).get_state()
            getattr(torch, device.type).set_rng_state(state, device)
            yield


def usable_device(device: str | torch.device) -> torch.device:
    """Return the named device, or raise if this installation cannot compute on it."""
    try:
        return torch.ones(1, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"The device {device!r} cannot be used: {reason}") from None
