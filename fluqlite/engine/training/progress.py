"""The changing state of jobs in training, and the step that both paths of the trainer share."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType

import numpy as np
import torch
from torch import Tensor

from fluqlite.engine.training.jobs import Job, Trained
from fluqlite.engine.training.optimizers import Optimizer, new_state
from fluqlite.engine.training.rules import Rule, Step
from fluqlite.randomness import stream


def _stack(parts: Sequence[Mapping[str, Tensor]], device: torch.device) -> dict[str, Tensor]:
    return {name: torch.stack([part[name] for part in parts]).to(device) for name in parts[0]}


def _unstack(stacked: Mapping[str, Tensor], jobs: int) -> list[dict[str, Tensor]]:
    rows = {name: tensor.cpu().unbind() for name, tensor in stacked.items()}
    return [{name: rows[name][job] for name in rows} for job in range(jobs)]


class Progress:
    """Parameters, optimiser state and memory of jobs that share their settings, a row per job.

    ``weights`` and ``gradient``, shaped (jobs, P), are where the network reads and writes.
    """

    def __init__(self, jobs: Sequence[Job], weights: Tensor, gradient: Tensor) -> None:
        first, device = jobs[0], weights.device
        self._jobs, self._rule, self._weights, self._gradient = jobs, first.rule, weights, gradient
        starts = [job.weights["parameters"] for job in jobs]
        if type(first.rule).weights is not Rule.weights:
            self._parameters = torch.stack(starts).to(device)
        elif all(start is starts[0] for start in starts):
            self._parameters = weights.copy_(starts[0])
        else:
            self._parameters = weights.copy_(torch.stack(starts))
        self._memory = _stack([job.memory for job in jobs], device)
        self._state = new_state(first.local, self._parameters)
        for row, job in enumerate(jobs):
            for name, values in (job.optimizer or {}).items():
                self._state[name][row] = values

    def select(self, rows: int | slice) -> Callable[[int, Callable[[], None]], None]:
        """Return a function that steps the jobs in ``rows``, given a way to fill the gradient."""
        first, rule = self._jobs[0], self._rule
        parameters, weights = self._parameters[rows], self._weights[rows]
        lr = first.local.rate(first.round)
        state = {name: values[rows] for name, values in self._state.items()}
        memory = MappingProxyType({name: values[rows] for name, values in self._memory.items()})
        descend = Optimizer(first.local, lr, parameters, state).descend
        step = Step(
            parameters, self._gradient[rows], memory, lr, descend, lambda: self._normal(rows)
        )
        draws_weights = self._parameters is not self._weights

        def take_step(index: int, fill_gradient: Callable[[], None]) -> None:
            step.index = index
            if draws_weights:
                weights.copy_(rule.weights(step))
            fill_gradient()
            rule.update(step)

        return take_step

    @cached_property
    def _noise_streams(self) -> list[np.random.Generator]:
        return [stream(*job.key, "noise") for job in self._jobs]

    def _normal(self, rows: int | slice) -> Tensor:
        streams = self._noise_streams[rows]
        noise = np.empty(self._weights[rows].shape, np.float32)
        listed = streams if isinstance(streams, list) else [streams]
        for rng, row in zip(listed, np.atleast_2d(noise), strict=True):
            rng.standard_normal(out=row, dtype=np.float32)
        return torch.from_numpy(noise).to(self._weights.device)

    def results(self) -> list[Trained]:
        """Return each job's outcome."""
        count = len(self._jobs)
        parameters = self._parameters.to("cpu", copy=True).unbind()
        keeps_state = any(job.optimizer is not None for job in self._jobs)
        states = _unstack(self._state if keeps_state else {}, count)
        parts = zip(self._jobs, parameters, _unstack(self._memory, count), states, strict=True)
        return [
            Trained({"parameters": vector}, memory, state, job.steps)
            for job, vector, memory, state in parts
        ]
