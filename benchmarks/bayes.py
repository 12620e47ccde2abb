"""Every Bayesian method's CPU time per round relative to FedAvg's, and how it trains.

Each runs with its defaults and the default dense network, on generated tables. A round's time is
the difference between a run and one with no rounds, which is what the method does once.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

import fluqlite as fq
from fluqlite.catalogue import procedures
from fluqlite.data.schema import Task
from fluqlite.engine.training.plain import ModuleWorker
from fluqlite.engine.training.stacked import StackedWorker


def federation(task: Task, sites: int, rows: int) -> fq.Federation:
    """Sites with about ``rows`` training rows of 20 columns, and public rows."""
    rng, arrays = np.random.default_rng(0), {}
    for number in range(sites):
        x = rng.normal(size=(round(rows / 0.72), 20))
        signal = x[:, :3].sum(axis=1) + rng.normal(size=len(x))
        arrays[f"site {number}"] = x, signal if task == "regression" else signal > 0
    shares: dict[str, Any] = {"validation": 0.2, "calibration": 0, "test": 0, "public": 0.1}
    return fq.Federation.from_arrays(arrays, task=task, **shares)


@contextmanager
def counted_jobs() -> Iterator[Counter[str]]:
    """Count the jobs that take each of the trainer's paths, and the stacks that they form."""
    counts, stacked, plain = Counter[str](), StackedWorker.train, ModuleWorker.train

    def train_stack(worker: StackedWorker, jobs: Sequence[Any], *rest: Any) -> Any:
        counts.update(stacked=len(jobs), stacks=1)
        return stacked(worker, jobs, *rest)

    def train_one(worker: ModuleWorker, job: Any) -> Any:
        counts.update(plain=1)
        return plain(worker, job)

    with (
        patch.object(StackedWorker, "train", train_stack),
        patch.object(ModuleWorker, "train", train_one),
    ):
        yield counts


def cpu_seconds(work: Callable[[], object], repeats: int) -> float:
    """The least CPU time that ``work`` takes."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def measure(
    method: Any, data: fq.Federation, rounds: int, repeats: int
) -> tuple[float, float, str]:
    """The seconds per round, the seconds spent once, and the path that training takes."""
    train = partial(fq.train, data, workers=1, progress=False)
    if isinstance(method, fq.Calibrator):
        once = partial(fq.calibrate, train(fq.FedAvg(), rounds=rounds), data, method)
        return 0.0, cpu_seconds(once, repeats), "no gradient steps"
    with counted_jobs() as counts:
        train(method, rounds=rounds)
    whole, start = (cpu_seconds(partial(train, method, rounds=n), repeats) for n in (rounds, 0))
    path = "plain" if counts["plain"] else "no gradient steps"
    if counts["stacks"] and not counts["plain"]:
        path = f"stacked, {counts['stacked'] / counts['stacks']:.1f} jobs at a time"
    return max(whole - start, 0.0) / rounds, start, path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", help="names from the methods table; by default, all")
    for name, default in (("sites", 8), ("rows", 100), ("rounds", 20), ("repeats", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    classes = {cls.about.name: cls for cls in procedures() if cls.about.family == "bayes"}
    if unknown := set(options.methods) - set(classes):
        parser.error(f"{sorted(unknown)} are not among {list(classes)}")
    print("| Method | ms per round | Times FedAvg | ms once | Path |\n|---|--:|--:|--:|---|")
    for name in ["fedavg", *(options.methods or classes)]:
        method = classes.get(name, fq.FedAvg)()
        data = federation(method.tasks[0], options.sites, options.rows)
        fedavg = measure(fq.FedAvg(), data, options.rounds, options.repeats)
        own = fedavg if name == "fedavg" else measure(method, data, options.rounds, options.repeats)
        cells = f"{1000 * own[0]:.1f} | {own[0] / fedavg[0]:.1f} | {1000 * own[1]:.0f} | {own[2]}"
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
