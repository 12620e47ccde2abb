import matplotlib.pyplot as plt
import numpy as np

from fluqlite.plots import figure
from fluqlite.plots.posteriors import over_truth


def test_the_ellipses_are_the_95_percent_contours():
    mean, covariance = np.array([1.0, -2.0]), np.array([[2.0, -1.0], [-1.0, 1.0]])
    draws = np.random.default_rng(0).multivariate_normal(mean, covariance, 20_000)
    ax = over_truth(draws, mean, covariance, figure())
    for line, tolerance in zip(ax.lines, (0.06, 1e-9), strict=True):
        offsets = line.get_xydata() - mean
        distances = np.sum(offsets @ np.linalg.inv(covariance) * offsets, axis=1)
        np.testing.assert_allclose(distances, -2 * np.log(0.05), rtol=tolerance)
    plt.close(ax.figure)
