"""Plots in one house style. Each returns its axes, and draws on given ones if there are any."""

from fluqlite.plots.measures import reliability_diagram, risk_coverage_curves
from fluqlite.plots.sites import by_site, class_mix, repeats_by_site, site_matrix
from fluqlite.plots.style import METHOD_COLORS, figure, site_colors, use_style
from fluqlite.plots.training import learning_curves

__all__ = [
    "METHOD_COLORS",
    "by_site",
    "class_mix",
    "figure",
    "learning_curves",
    "reliability_diagram",
    "repeats_by_site",
    "risk_coverage_curves",
    "site_colors",
    "site_matrix",
    "use_style",
]
