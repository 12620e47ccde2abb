"""Plots of conformal scores, and of coverage over repeated calibrations."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from fluqlite.conformal import plan
from fluqlite.conformal.planner import ALL_CLASSES
from fluqlite.engine.prediction import Prediction
from fluqlite.plots.sites import by_site
from fluqlite.plots.style import (
    INK,
    MARKERS,
    METHOD_COLORS,
    figure,
    literal,
    side_legend,
    site_colors,
)


def _target(ax: Axes, level: float) -> None:
    ax.axhline(level, color=INK, linestyle="--", linewidth=1)


def score_curves(
    scores: Mapping[str, np.ndarray],
    thresholds: Mapping[str, float],
    target: float,
    ax: Axes | None = None,
) -> Axes:
    """Draw the coverage that each site would get from any threshold, and mark some thresholds."""
    ax, colors = ax or figure(), site_colors(scores)
    lines = [ax.ecdf(own, color=colors[name]) for name, own in scores.items()]
    styles = (":", "-", "-.")
    marks = [
        ax.axvline(value, color="black", linestyle=style, linewidth=1.2)
        for value, style in zip(thresholds.values(), styles, strict=False)
    ]
    _target(ax, target)
    ax.set(xlabel="threshold", ylabel="share of scores at or below it")
    side_legend(ax, lines + marks, [*scores, *thresholds])
    return ax


def coverage_band(sizes: Sequence[int], alpha: float, ax: Axes | None = None) -> Axes:
    """Draw the mean coverage of split conformal sets, and the range of 90% of calibrations."""
    ax = ax or figure()
    table = plan({str(size): size for size in sizes}, alpha).xs(ALL_CLASSES, level="class")[:-1]
    ax.fill_between(sizes, table["low"], table["high"], alpha=0.2, label="90% of calibrations")
    ax.plot(sizes, table["mean"], label="mean")
    _target(ax, 1 - alpha)
    ax.set(xscale="log", xlabel="calibration patients", ylabel="coverage")
    ax.legend(loc="lower right")
    return ax


def methods_by_site(
    summary: pd.DataFrame, measure: str, target: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each method's mean and range at each site, from a table indexed by both."""
    tables = {str(method): summary.xs(method) for method in summary.index.unique(0)}
    return by_site(tables, measure, target, ax)  # type: ignore[arg-type]


def scatter_of_rules(coverages: pd.DataFrame, target: float, ax: Axes | None = None) -> Axes:
    """Draw a histogram of coverage for each column, whose rows are repeated calibrations."""
    ax = ax or figure()
    bins = np.histogram_bin_edges(coverages.to_numpy(), 36).tolist()
    for name, color in zip(coverages, METHOD_COLORS, strict=False):
        ax.hist(coverages[name], bins, color=color, alpha=0.55, label=literal(name))
    ax.axvline(target, color=INK, linestyle="--", linewidth=1)
    ax.set(xlabel="coverage", ylabel="calibrations")
    side_legend(ax, *ax.get_legend_handles_labels())
    return ax


def sweep(
    table: pd.DataFrame, xlabel: str, target: float, axes: Sequence[Axes] | None = None
) -> Sequence[Axes]:
    """Draw ``coverage`` and ``set_size`` against a setting, from a table indexed by rule and it."""
    axes = figure(1, 2) if axes is None else axes
    for ax, measure in zip(axes, ("coverage", "set_size"), strict=True):
        for rule, marker in zip(table.index.unique(0), MARKERS, strict=False):
            ax.plot(table[measure].xs(rule), marker=marker, label=literal(rule))
        ax.set(xlabel=xlabel, ylabel=f"mean {measure.replace('_', ' ')}")
    _target(axes[0], target)
    axes[1].legend()
    return axes


def intervals(prediction: Prediction, y: np.ndarray, ax: Axes | None = None) -> Axes:
    """Draw each row's interval and true value, in the order of the predicted values."""
    assert prediction.mean is not None and prediction.intervals is not None
    ax, order = ax or figure(), np.argsort(prediction.mean)
    (low, high), truth, place = prediction.intervals[order].T, y[order], np.arange(len(y))
    missed = (truth < low) | (truth > high)
    ax.vlines(place, low, high, color="#b8d4ea", linewidth=1.5)
    ax.scatter(place[~missed], truth[~missed], 7, INK, zorder=2, label="covered")
    ax.scatter(
        place[missed], truth[missed], 22, METHOD_COLORS[1], marker="x", zorder=2, label="missed"
    )
    ax.set(xlabel="patients, by predicted value")
    return ax


def suspicions(state: Mapping[str, np.ndarray], lying: np.ndarray, ax: Axes | None = None) -> Axes:
    """Draw Rob-FCP's suspicion of each site, whether the site lied and whether it was kept."""
    ax, order = ax or figure(), np.argsort(state["suspicion"], kind="stable")
    values, kept, lying = state["suspicion"][order], state["kept"][order], lying[order]
    for chosen, label, color, hatch in ((~lying, "honest", 0, ""), (lying, "lying", 1, "///")):
        places = np.flatnonzero(chosen) + 1
        ax.bar(places, values[chosen], color=METHOD_COLORS[color], hatch=hatch, label=label)
    ax.axvline(kept.sum() + 0.5, color=INK, linestyle="--", linewidth=1)
    ax.set(xlabel="sites, kept to the left of the line", xticks=[])
    return ax
