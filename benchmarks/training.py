"""Milliseconds per round of ``fq.train``, set-up included, beside the plain loop and pfl."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import fluqlite as fq
from benchmarks.peers import pfl_simulation, plain_loop
from benchmarks.timing import best_seconds
from benchmarks.workloads import WORKLOADS, Workload
from fluqlite.engine.hardware import available_cores, torch_threads

PEERS = {"plain": plain_loop, "pfl": pfl_simulation}


def ours(workload: Workload) -> Callable[[], object]:
    """Return the call to time."""
    federation = fq.Federation.from_arrays(workload.arrays(), validation=0, calibration=0, test=0)
    return partial(
        fq.train,
        federation,
        fq.FedAvg(),
        model=workload.model,
        local=workload.local,
        rounds=workload.rounds,
        seed=range(workload.seeds) if workload.seeds > 1 else 0,
        progress=False,
    )


def measure(workload: Workload, repeats: int) -> dict[str, float]:
    """A peer gets the better of one thread and all, and takes ``seeds`` times one run's time."""
    sites, counts = workload.tensors(), {1, available_cores()}
    shorter = replace(workload, rounds=max(2, workload.rounds // 5))  # peers have no set-up
    rivals = {"fluqlite": ours(workload)}
    for name, peer in PEERS.items():
        for threads in counts:
            rivals[f"{name} {threads}"] = torch_threads(threads)(partial(peer, shorter, sites))
    best = best_seconds(rivals, repeats)
    fastest = {name: min(best[f"{name} {threads}"] for threads in counts) for name in PEERS}
    ms = {name: 1000 * workload.seeds * time / shorter.rounds for name, time in fastest.items()}
    return ms | {"fluqlite": 1000 * best["fluqlite"] / workload.rounds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Workload | Plain loop | pfl | fluqlite | Ratio | Target |\n|---|--:|--:|--:|--:|--:|")
    for name in options.workloads or WORKLOADS:
        ms, target = measure(WORKLOADS[name], options.repeats), WORKLOADS[name].target
        ratio = min(ms[peer] for peer in PEERS) / ms["fluqlite"]
        times = " | ".join(f"{value:.1f}" for value in ms.values())
        print(f"| {name} | {times} | {ratio:.2f} | {target:g} |", flush=True)


if __name__ == "__main__":
    main()
