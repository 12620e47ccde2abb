"""Plots of posteriors over a few weights."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy.stats import chi2

from fluqlite.plots.style import INK, METHOD_COLORS


def ellipse(
    mean: np.ndarray, covariance: np.ndarray, ax: Axes, share: float = 0.95, **style: Any
) -> Line2D:
    """Outline the region that holds a ``share`` of a Gaussian over two weights."""
    angles = np.linspace(0, 2 * np.pi, 200)
    circle = np.sqrt(chi2.ppf(share, 2)) * np.array([np.cos(angles), np.sin(angles)])
    return ax.plot(*(mean[:, None] + np.linalg.cholesky(covariance) @ circle), **style)[0]


def over_truth(
    draws: np.ndarray, mean: np.ndarray, covariance: np.ndarray, ax: Axes, dots: int = 300
) -> Axes:
    """Draw some draws of two weights and their 95% ellipse, over the exact one, dashed."""
    color = METHOD_COLORS[0]
    x, y = draws[:: max(1, len(draws) // dots)].T
    ax.scatter(x, y, 4, color, alpha=0.35, linewidths=0)
    ellipse(draws.mean(axis=0), np.cov(draws.T), ax, color=color)
    ellipse(mean, covariance, ax, color=INK, linestyle="--", linewidth=1.2)
    return ax
