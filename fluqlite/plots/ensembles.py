"""Plots for comparing ensembles and single-pass models."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from fluqlite.plots.style import INK, METHOD_COLORS, figure, literal, side_legend


def short_names(classes: Sequence[str]) -> list[str]:
    """Return the class names without any remark in brackets."""
    return [name.partition("(")[0].strip() for name in classes]


def gallery(rows: Mapping[str, tuple[np.ndarray, Sequence[str]]]) -> np.ndarray:
    """Draw named rows of equally many images, each with a title, on one scale of brightness."""
    columns = len(next(iter(rows.values()))[0])
    axes = figure(len(rows), columns, height=1.6 * len(rows), squeeze=False)
    brightest = np.max(next(iter(rows.values()))[0])
    for line, (name, (images, titles)) in zip(axes, rows.items(), strict=True):
        for ax, image, title in zip(line, images, titles, strict=True):
            ax.imshow(np.clip(image / brightest, 0, 1), cmap="gray", vmin=0, vmax=1)
            ax.set_title(literal(title), size=8)
            ax.set(xticks=[], yticks=[])
            ax.spines[:].set_visible(False)
        line[0].set_ylabel(literal(name))
    return axes


def member_votes(cases: Mapping[str, np.ndarray], classes: Sequence[str]) -> np.ndarray:
    """Draw a panel per named case, with a bar for each member's probability of each class."""
    (axes,) = figure(1, len(cases), height=3.4, sharey=True, squeeze=False)
    for ax, (name, probs) in zip(axes, cases.items(), strict=True):
        for number, own in enumerate(probs):
            places = np.arange(len(classes)) + 0.8 * ((number + 0.5) / len(probs) - 0.5)
            ax.barh(places, own, 0.8 / len(probs), label=f"member {number + 1}")
        ax.set(title=literal(name), xlabel="probability", xlim=(0, 1))
    axes[0].set_yticks(range(len(classes)), [*map(literal, short_names(classes))])
    axes[0].invert_yaxis()
    side_legend(axes[-1], *axes[-1].get_legend_handles_labels())
    return axes


def repeats_by_method(
    table: pd.DataFrame, measures: Mapping[str, str], marks: Mapping[str, float] | None = None
) -> np.ndarray:
    """Draw a panel per measure: a dot for each run of each method, and a bar at their mean.

    Args:
        table: A row per run, with a column ``"method"``.
        measures: The columns to draw, with their axes' labels.
        marks: For some of those columns, where to draw a dashed line.
    """
    groups = dict(list(table.groupby("method", sort=False)))
    height = 1 + 0.3 * len(groups)
    (axes,) = figure(1, len(measures), height=height, sharey=True, squeeze=False)
    for ax, (column, label) in zip(axes, measures.items(), strict=True):
        for row, runs in enumerate(groups.values()):
            spread = row + np.linspace(-0.2, 0.2, len(runs))
            ax.scatter(runs[column], spread, 12, METHOD_COLORS[0], alpha=0.5, linewidths=0)
            ax.vlines(runs[column].mean(), row - 0.38, row + 0.38, INK, linewidth=2.2)
        if marks and column in marks:
            ax.axvline(marks[column], color=INK, linestyle="--", linewidth=1)
        ax.set_xlabel(label)
    axes[0].set_yticks(range(len(groups)), [*map(literal, groups)])
    axes[0].invert_yaxis()
    return axes


def route_shares(shares: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each row of a table as a bar, divided into FedPN's three routes."""
    ax, start, bars = ax or figure(height=1 + 0.35 * len(shares)), np.zeros(len(shares)), []
    names = {"local": "own head", "global": "global head", "abstain": "abstains"}
    for route, color in zip(names, (METHOD_COLORS[0], METHOD_COLORS[5], INK), strict=True):
        bars.append(ax.barh([*map(literal, shares.index)], shares[route], left=start, color=color))
        start = start + shares[route].to_numpy()
    ax.set(xlabel="share of rows", xlim=(0, 1), ylim=(len(shares) - 0.5, -0.5))
    side_legend(ax, bars, names.values())
    return ax
