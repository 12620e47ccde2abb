import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np

import fluqlite as fq


def test_the_diagrams_draw_the_measures_and_names_stay_text():
    mpl.use("agg")
    probs, y = [0.6] * 5 + [1.0] * 5, [1] * 8 + [0] * 2
    ax = fq.plots.reliability_diagram({r"$\bad$": probs, "_b": probs}, y, bins=2)
    ax.figure.canvas.draw()
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[0.6, 1], [1, 0.6]])
    ax = fq.plots.risk_coverage_curves({r"$\bad$": fq.metrics.risk_coverage(probs, y)})
    ax.figure.canvas.draw()
    np.testing.assert_allclose(ax.lines[0].get_xydata()[[4, 9]], [[0.5, 0.4], [1, 0.2]])
    plt.close("all")
