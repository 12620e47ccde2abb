"""The time to train a global ensemble of MLPs on the heart data, as a multiple of one member's."""

import argparse
from functools import partial

import fluqlite as fq
from benchmarks.timing import best_seconds

TARGET = 3
MODELS = {"default (64, dropout)": None, "MLP (64, 32)": fq.models.MLP()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=15)
    options = parser.parse_args()
    federation = fq.datasets.load("heart")
    print("| Model | One member (ms) | Ensemble (ms) | Ratio | Target |\n|---|--:|--:|--:|--:|")
    for name, model in MODELS.items():
        train = partial(fq.train, federation, model=model, progress=False)
        # One member is plain FedAvg, which is quicker than an ensemble of one.
        methods = {"one": fq.FedAvg(), "all": fq.ensembles.GlobalEnsemble(options.members)}
        best = best_seconds({n: partial(train, m) for n, m in methods.items()}, options.repeats)
        times = " | ".join(f"{1000 * seconds:.1f}" for seconds in best.values())
        print(
            f"| {name} | {times} | {best['all'] / best['one']:.2f} | under {TARGET} |", flush=True
        )


if __name__ == "__main__":
    main()
