"""Diagrams and plots of where uncertainty comes from."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import FancyBboxPatch

from fluqlite.plots.style import INK, METHOD_COLORS, SITE_COLORS, figure, literal

_STEPS = {
    "Collect": ["I  Different patients and scanners", "II  Noise, gaps and wrong labels"],
    "Train at each site": ["III  Few patients, random steps"],
    "Average": ["IV  Rounded and lost updates"],
    "Personalise": ["V  Each site's model drifts apart"],
    "Deploy": ["VI  New diseases, new scanners"],
}
_CATEGORIES = {
    "Data": (
        "Do these measurements\nsettle the diagnosis?",
        "noisy or missing values,\ndisputed labels",
        "measure something else",
    ),
    "Model": (
        "Would other training\npatients give this answer?",
        "few patients,\nunstable training",
        "train on more patients",
    ),
    "Distributional": (
        "Is this patient from the\npopulation we learnt?",
        "hospitals that differ,\nchange over time",
        "adapt, or decline",
    ),
}


def _box(ax: Axes, x: float, y: float, size: tuple[float, float], color: str) -> None:
    corner = x - size[0] / 2, y - size[1] / 2
    style = "round,pad=0,rounding_size=0.08"
    ax.add_patch(FancyBboxPatch(corner, *size, boxstyle=style, fc=(color, 0.12), ec=color))


def _arrow(ax: Axes, start: tuple[float, float], end: tuple[float, float], **style: Any) -> None:
    ax.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": INK} | style)


def pipeline_diagram(ax: Axes | None = None) -> Axes:
    """Draw the five steps of federated learning, with the six factors that enter at them."""
    ax = ax or figure(height=3.6)
    for row, (step, factors) in enumerate(_STEPS.items()):
        _box(ax, 1.9, row, (2.0, 0.6), METHOD_COLORS[0])
        ax.text(1.9, row, step, ha="center", va="center", weight="bold", color=INK)
        if row:
            _arrow(ax, (1.9, row - 0.72), (1.9, row - 0.28))
        _arrow(ax, (3.45, row), (2.95, row), color=METHOD_COLORS[1])
        ax.text(3.55, row, "\n".join(factors), va="center", color=INK, linespacing=1.5)
    _arrow(ax, (0.9, 2), (0.9, 1), connectionstyle="arc3,rad=-0.6")
    ax.text(0.55, 1.5, "next\nround", ha="right", va="center", size=9, color=INK)
    ax.set(xlim=(-0.1, 6.6), ylim=(4.45, -0.5))
    ax.axis("off")
    return ax


def categories_diagram(ax: Axes | None = None) -> Axes:
    """Draw the three categories of uncertainty, each with its question, causes and remedy."""
    ax = ax or figure(height=3.2)
    centred: dict[str, Any] = {"ha": "center", "va": "center", "color": INK}
    _box(ax, 3, 0, (2.6, 0.5), INK)
    ax.text(3, 0, "An uncertain prediction", weight="bold", **centred)
    for column, (name, (question, causes, remedy)) in enumerate(_CATEGORIES.items()):
        x = 1 + 2 * column
        _arrow(ax, (3 + 0.8 * (column - 1), 0.25), (x, 0.75))
        _box(ax, x, 2.1, (1.92, 2.7), METHOD_COLORS[column])
        ax.text(x, 1.05, name, weight="bold", **centred)
        ax.text(x, 1.55, question, style="italic", size=9, **centred)
        ax.text(x, 2.3, f"Causes:\n{causes}", size=9, **centred)
        ax.text(x, 3.05, f"Remedy:\n{remedy}", size=9, **centred)
    ax.set(xlim=(0, 6), ylim=(3.5, -0.3))
    ax.axis("off")
    return ax


def member_dots(cases: Mapping[str, np.ndarray]) -> np.ndarray:
    """Draw a panel per case, with a row per site and a dot for each member's probability."""
    axes = np.atleast_1d(figure(1, len(cases), height=2.3, sharey=True))
    for ax, (title, probs) in zip(axes, cases.items(), strict=True):
        for site, own in enumerate(probs):
            spread = 0.2 * (np.arange(len(own)) % 3 - 1)
            ax.scatter(own, site + spread, 22, SITE_COLORS[site % len(SITE_COLORS)])
        ax.axvline(probs.mean(), color=INK, linestyle="--", linewidth=1)
        ax.set(title=literal(title), xlabel="probability of disease", xlim=(0, 1))
        ax.set_yticks(range(len(probs)), [f"hospital {n + 1}" for n in range(len(probs))])
        ax.set_ylim(len(probs) - 0.5, -0.5)
    return axes


def parts_by_dial(results: pd.DataFrame) -> np.ndarray:
    """Draw the three parts of ``Dials.measure``, indexed by dial, as mean bars and repeats' dots.

    The dashed lines mark the first dial's means.
    """
    means = results.groupby(level=0, sort=False).mean()
    axes = figure(1, 3, height=1.2 + 0.27 * len(means), sharey=True)
    parts = {"data": "data", "model": "model", "between_sites": "between sites"}
    for ax, color, (part, title) in zip(axes, METHOD_COLORS, parts.items(), strict=False):
        ax.barh(range(len(means)), means[part], color=color, alpha=0.6)
        ax.scatter(results[part], means.index.get_indexer(results.index), 6, INK)
        ax.axvline(means[part].iloc[0], color=INK, linestyle="--", linewidth=1)
        ax.set(title=title, xlabel="nats")
    axes[0].set_yticks(range(len(means)), [*map(literal, means.index)])
    axes[0].invert_yaxis()
    return axes


def paired_runs(results: pd.DataFrame, by: str, measures: Mapping[str, str]) -> np.ndarray:
    """Draw a panel per measure: each ``seed`` as a line across the values of ``by``, and means."""
    kinds = list(results[by].unique())
    axes = np.atleast_1d(figure(1, len(measures), height=1.2 + 0.35 * len(kinds), sharey=True))
    for ax, (measure, label) in zip(axes, measures.items(), strict=True):
        wide = results.pivot(index=by, columns="seed", values=measure).loc[kinds]
        ax.plot(wide.to_numpy(), range(len(kinds)), ".-", color="#94a4a2", linewidth=0.7)
        ax.plot(wide.mean(axis=1), range(len(kinds)), "D", color=METHOD_COLORS[1])
        ax.set_xlabel(label)
    axes[0].set_yticks(range(len(kinds)), [*map(literal, kinds)])
    axes[0].set_ylim(len(kinds) - 0.5, -0.5)
    return axes
