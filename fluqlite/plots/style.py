"""The house style: one palette for sites, another for methods, both safe for colour blindness."""

from collections.abc import Iterable
from itertools import cycle
from textwrap import fill
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
from matplotlib.axes import Axes

from fluqlite.data.federation import OVERALL

# Petroff's (2021) ten accessible colours, and Okabe and Ito's.
SITE_COLORS = (
    *("#3f90da", "#ffa90e", "#bd1f01", "#832db6", "#94a4a2"),
    *("#a96b59", "#e76300", "#b9ac70", "#717581", "#92dadd"),
)
METHOD_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MARKERS = "osD^vPX"
INK = "#333333"
LABELS = {
    "auroc": "AUROC",
    "nll": "negative log likelihood",
    "ece": "expected calibration error",
    "brier": "Brier score",
    "rmse": "root mean squared error",
    "mae": "mean absolute error",
}

STYLE: dict[Any, Any] = {
    "figure.dpi": 120,
    "figure.figsize": (6.0, 3.2),
    "figure.constrained_layout.use": True,
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": INK,
    "axes.prop_cycle": mpl.rcsetup.cycler("color", METHOD_COLORS),
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.linewidth": 1.8,
    "image.cmap": "cividis",
}


def use_style() -> None:
    """Apply the house style to all later plots."""
    mpl.rcParams.update(STYLE)


def figure(rows: int = 1, columns: int = 1, height: float = 3.2, **options: Any) -> Any:
    """Return the axes of a new figure as wide as the page; ``options`` go to ``plt.subplots``."""
    # The first figure sets up a notebook's display in rcParams, which rc_context would undo.
    size = 5.0 + min(columns, 3), height
    made = plt.figure(figsize=size, dpi=STYLE["figure.dpi"], layout="constrained")
    with mpl.rc_context(STYLE):
        return made.subplots(rows, columns, **options)


def site_colors(sites: Iterable[str]) -> dict[str, str]:
    """Return each site's colour, which depends on the sites' names and not on their order."""
    names = sorted(set(sites) - {OVERALL})
    return dict(zip(names, cycle(SITE_COLORS), strict=False)) | {OVERALL: INK}


def literal(name: object) -> str:
    """Return a user's name for something so that matplotlib does not read it as mathematics."""
    return str(name).replace("$", r"\$")


def side_legend(ax: Axes, handles: list, names: Iterable[object]) -> None:
    """Put a legend to the right of the axes."""
    names = [fill(str(name), 22, max_lines=2, placeholder=" ...") for name in names]
    ax.legend(
        handles, [*map(literal, names)], loc="center left", bbox_to_anchor=(1, 0.5), frameon=False
    )
