"""Memory with 1,000 sites, and over 20 runs in one process."""

from dataclasses import replace

import psutil

from benchmarks.training import ours
from benchmarks.workloads import MANY


def main() -> None:
    process, workload = psutil.Process(), replace(MANY, sites=1000, rows=200_000, rounds=5)
    train, resident = ours(workload), []
    for _ in range(20):
        train()
        resident.append(process.memory_info().rss / 1e6)
    print("MB after runs 1, 2, 5, 10, 20:", *(round(resident[n - 1]) for n in (1, 2, 5, 10, 20)))
    if psutil.LINUX:
        import resource

        print("Peak MB:", round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6))


if __name__ == "__main__":
    main()
