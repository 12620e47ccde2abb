"""Plots of calibration and selective prediction."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from fluqlite.engine.predictor import Predictor
from fluqlite.metrics import ece, ece_floor, reliability_table
from fluqlite.metrics.detection import RiskCoverage
from fluqlite.plots.style import INK, MARKERS, METHOD_COLORS, figure, literal, site_colors

_DASHES = ("-", "--", "-.", ":")


def reliability_diagram(
    probs: Any,
    y: Any,
    bins: int = 10,
    *,
    label: int | None = None,
    adaptive: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw observed frequency against stated probability, with 95% intervals.

    ``probs`` is one array, or several by name for the same rows. The other arguments are those of
    ``metrics.reliability_table``, but the bins hold equally many rows unless told otherwise.
    """
    named = probs if isinstance(probs, Mapping) else {"": probs}
    ax, lines = ax or figure(height=3.6), list[Line2D]()
    for number, own in enumerate(named.values()):
        table = reliability_table(own, y, bins, label=label, adaptive=adaptive)
        color, marker = METHOD_COLORS[number % len(METHOD_COLORS)], MARKERS[number % len(MARKERS)]
        ax.vlines(table["stated"], table["low"], table["high"], color, linewidth=1, alpha=0.6)
        lines += ax.plot(table["stated"], table["observed"], color=color, marker=marker, ms=4)
    ends = max(min(ax.dataLim.x0, ax.dataLim.y0), 0), 1
    ax.plot(ends, ends, color=INK, linestyle="--", linewidth=1, zorder=0)
    ax.set_xlabel("stated confidence" if label is None else "stated probability")
    ax.set_ylabel("share correct" if label is None else "observed frequency")
    if len(named) > 1:
        ax.legend(lines, [*map(literal, named)], loc="upper left", frameon=False)
    return ax


def risk_coverage_curves(curves: Mapping[str, RiskCoverage], ax: Axes | None = None) -> Axes:
    """Draw several results of ``metrics.risk_coverage`` by name."""
    ax, lines = ax or figure(), list[Line2D]()
    for number, curve in enumerate(curves.values()):
        lines += ax.plot(*curve, linestyle=_DASHES[number % len(_DASHES)])
    ax.set(xlabel="share of rows answered", ylabel="error rate among them", xlim=(0, 1))
    ax.legend(lines, [*map(literal, curves)], loc="center left", frameon=False)
    return ax


def ece_against_floor(sites: Mapping[str, tuple[Any, Any]], ax: Axes | None = None) -> Axes:
    """Draw each site's ECE against its noise floor, given its probabilities and labels by name."""
    ax, colors = ax or figure(), site_colors(sites)
    for name, (probs, y) in sites.items():
        ax.scatter(ece_floor(probs), ece(probs, y), 28, colors[name])
    ax.axline((0, 0), slope=1, color=INK, linestyle="--", linewidth=1, zorder=0)
    ax.set(xlabel="noise floor", ylabel="ECE")
    return ax


def answered_images(model: Predictor, groups: Mapping[str, np.ndarray]) -> np.ndarray:
    """Draw a row per named group of raw images, each under the model's answer and confidence."""
    columns = min(map(len, groups.values()))
    axes = figure(len(groups), columns, height=1.6 * len(groups), squeeze=False)
    for row, (name, images) in zip(axes, groups.items(), strict=True):
        shown = images[:columns]
        pixels = np.moveaxis(model.schema.to_model_axes(shown), 1, -1)
        for ax, image, probs in zip(row, pixels, model.predict(shown).probs, strict=True):
            answer = model.schema.classes[probs.argmax()][:20]
            ax.imshow(image, cmap="gray")
            ax.set_title(f"{literal(answer)}\n{probs.max():.0%}", size=8)
            ax.set(xticks=[], yticks=[])
            ax.spines[:].set_visible(False)
        row[0].set_ylabel(literal(name))
    return axes
