"""Plots of training runs."""

from collections.abc import Mapping
from typing import Literal

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fluqlite.engine.run import Run
from fluqlite.plots.style import MARKERS, figure, side_legend


def learning_curves(
    runs: Mapping[str, Run], measure: Literal["loss", "accuracy"] = "loss", ax: Axes | None = None
) -> Axes:
    """Draw each run's score on all validation rows against the round."""
    ax = ax or figure()
    lines: list[Line2D] = []
    for number, (name, run) in enumerate(runs.items()):
        history = run.history
        if history.empty:
            raise ValueError(f"{name!r} has no history. Train it with validate_every=1.")
        rounds, rows = history["round"], history["rows"]
        curve = (history[measure] * rows).groupby(rounds).sum() / rows.groupby(rounds).sum()
        lines += ax.plot(curve, marker=MARKERS[number % len(MARKERS)], markersize=3.5)
    ax.set(xlabel="round", ylabel=f"validation {measure}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    side_legend(ax, lines, runs)
    return ax
