"""Conformal sets from plain arrays beside MAPIE, and the time FedCP-QQ takes to choose ranks."""

import argparse
import time
from functools import partial

import numpy as np
from mapie.classification import SplitConformalClassifier  # type: ignore[import-untyped]
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from benchmarks.timing import best_seconds
from fluqlite.conformal import APS, FCP, LAC, from_arrays, one_shot_ranks
from fluqlite.metrics import coverage

CLASSES = 9


class Passthrough(ClassifierMixin, BaseEstimator):
    """Hands MAPIE probabilities at no cost, so that only its own work is timed."""

    def fit(self, x: np.ndarray, y: np.ndarray) -> "Passthrough":
        self.classes_, self.n_features_in_ = np.arange(x.shape[1]), x.shape[1]
        return self

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        return x

    def predict(self, x: np.ndarray) -> np.ndarray:
        return x.argmax(axis=1)


def ours(score: str, probs: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray | None:
    calibrator = FCP(0.1, score=LAC() if score == "lac" else APS())
    return from_arrays(calibrator, (probs, y)).predict(new).sets


def mapie(score: str, probs: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    peer = SplitConformalClassifier(Passthrough().fit(probs, y), 0.9, score, random_state=0)
    return peer.conformalize(probs, y).predict_set(new)[1][:, :, 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    both = softmax(2 * rng.normal(size=(2, options.rows, CLASSES)), axis=2)
    labels = (rng.random((2, options.rows, 1)) > both.cumsum(axis=2)[..., :-1]).sum(axis=2)

    print(f"Calibrate on {options.rows:,} rows of {CLASSES} classes, and predict as many")
    for score in ("lac", "aps"):
        rivals = {f.__name__: partial(f, score, both[0], labels[0], both[1]) for f in (ours, mapie)}
        seconds = best_seconds(rivals, options.repeats)
        covered = {name: coverage(work(), labels[1]) for name, work in rivals.items()}
        print(
            f"{score.upper()}: fluqlite {1000 * seconds['ours']:.0f} ms (covers "
            f"{covered['ours']:.3f}), MAPIE {1000 * seconds['mapie']:.0f} ms (covers "
            f"{covered['mapie']:.3f}): {seconds['mapie'] / seconds['ours']:.1f} times as fast"
        )
    for name, sizes in (("1,000", [1000] * 100), ("505 to 1,495", [*range(505, 1500, 10)])):
        start = time.perf_counter()  # once only, since the answer is cached
        one_shot_ranks(sizes, 0.1)
        print(f"FedCP-QQ's ranks for 100 sites of {name}: {time.perf_counter() - start:.3f} s")


if __name__ == "__main__":
    main()
