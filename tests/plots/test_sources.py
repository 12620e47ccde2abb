import matplotlib as mpl
import matplotlib.pyplot as plt
import pandas as pd

from fluqlite.plots import sources


def test_bars_and_diamonds_are_the_means_of_the_repeats_in_the_order_given():
    mpl.use("agg")
    parts = dict.fromkeys(["data", "model", "between_sites"], (1, 3, 5, 9))
    results = pd.DataFrame(parts, index=["z", "z", r"$\bad$", r"$\bad$"])
    ax = sources.parts_by_dial(results)[0]
    ax.figure.canvas.draw()
    assert [bar.get_width() for bar in ax.patches] == [2, 7]
    runs = results.assign(seed=[0, 1, 0, 1], kind=results.index)
    (ax,) = sources.paired_runs(runs, "kind", {"data": "data"})
    assert [list(line.get_xdata()) for line in ax.lines] == [[1, 5], [3, 9], [2, 7]]
    plt.close("all")
