"""Plots of calibration and selective prediction."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from fluqlite.metrics import reliability_table
from fluqlite.metrics.detection import RiskCoverage
from fluqlite.plots.style import INK, MARKERS, METHOD_COLORS, figure, literal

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
    ax.legend(lines, [*map(literal, curves)], loc="upper left", frameon=False)
    return ax
