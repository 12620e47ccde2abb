"""Plots for methods that give each site a model of its own."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from fluqlite.engine.prediction import Prediction
from fluqlite.plots.style import INK, MARKERS, METHOD_COLORS, figure, literal, site_colors


def shrinkage(estimates: pd.DataFrame, ylabel: str, ax: Axes | None = None) -> Axes:
    """Join each site's estimates, which are the columns of its row, by a line in its colour."""
    ax, colors = ax or figure(), site_colors(estimates.index)
    for site, row in estimates.iterrows():
        ax.plot([*map(literal, row.index)], row, "o-", color=colors[str(site)], label=literal(site))
    ax.set_ylabel(ylabel)
    ax.margins(x=0.15)
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def method_curves(
    means: pd.DataFrame,
    xlabel: str,
    ylabel: str,
    errors: pd.DataFrame | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a line per column over the evenly spaced index, within a band of ± ``errors``."""
    ax, places = ax or figure(), np.arange(len(means))
    for number, (name, values) in enumerate(means.items()):
        color, marker = METHOD_COLORS[number % len(METHOD_COLORS)], MARKERS[number % len(MARKERS)]
        ax.plot(places, values, color=color, marker=marker, markersize=4, label=literal(name))
        if errors is not None:
            ends = values - errors[name], values + errors[name]
            ax.fill_between(places, *ends, color=color, alpha=0.15, linewidth=0)
    ax.set_xticks(places, [*map(literal, means.index)])
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.legend()
    return ax


def regression_band(
    grid: np.ndarray, prediction: Prediction, x: np.ndarray, y: np.ndarray, color: str, ax: Axes
) -> Axes:
    """Draw rows, and over ``grid`` the 95% bands of the mean (dark) and of a new row (pale)."""
    mean, parts = prediction.mean, (prediction.epistemic, prediction.std)
    if mean is None or parts[0] is None or parts[1] is None:
        raise ValueError("This needs a regression with a spread and its epistemic part.")
    for spread, alpha in ((np.sqrt(parts[0]), 0.35), (parts[1], 0.12)):
        ends = mean - 1.96 * spread, mean + 1.96 * spread
        ax.fill_between(grid, *ends, color=color, alpha=alpha, linewidth=0)
    ax.plot(grid, mean, color=color)
    ax.scatter(x, y, 8, INK)
    return ax


def risk_maps(
    grid: np.ndarray, risks: Mapping[str, np.ndarray], x: np.ndarray, y: np.ndarray, names: list
) -> list[Axes]:
    """Shade a panel per model by its probability of class 1 over two inputs, under the rows.

    Args:
        grid: The points, shaped (height, width, 2).
        risks: Each model's probability at those points, flattened.
        x: The rows to draw, (rows, 2).
        y: Their classes: 1 is drawn filled, and the others hollow.
        names: The two inputs' names.
    """
    axes = list(np.atleast_1d(figure(1, len(risks), height=3.4, sharey=True)))
    for ax, (title, risk) in zip(axes, risks.items(), strict=True):
        heights, levels = risk.reshape(grid.shape[:2]), np.linspace(0, 1, 10)
        shading = ax.contourf(grid[..., 0], grid[..., 1], heights, levels, cmap="RdBu_r")
        ax.scatter(*x.T, 12, np.where(y == 1, "black", "white"), edgecolors=INK, linewidths=0.5)
        ax.set(title=literal(title), xlabel=literal(names[0]))
    axes[0].set_ylabel(literal(names[1]))
    axes[0].figure.colorbar(shading, ax=axes, ticks=[0, 0.5, 1], label="predicted risk")
    return axes
