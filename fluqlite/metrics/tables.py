"""Evaluation tables for reading."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fluqlite.data.federation import OVERALL

_HIGHER_IS_BETTER = ("accuracy", "auroc", "dice", "coverage")


def format_table(
    table: pd.DataFrame,
    measures: Sequence[str] | None = None,
    *,
    intervals: bool = True,
    digits: int = 2,
) -> pd.DataFrame:
    """Return a table from ``evaluate`` as text, with the worst site's value under the overall one.

    Args:
        table: What ``evaluate`` returned.
        measures: The columns to show; by default, all.
        intervals: Whether to show each value's 95% interval.
        digits: The number of decimals.
    """
    known = [name for name in table.columns if f"{name}_low" in table.columns]
    if unknown := [name for name in measures or () if name not in known]:
        raise ValueError(f"The table has no {unknown}. Its measures are {known}.")

    def cell(name: str, site: str) -> str:
        value, low, high = (float(table[name + end][site]) for end in ("", "_low", "_high"))
        if np.isnan(value):
            return "undefined"
        ends = f" ({low:.{digits}f}-{high:.{digits}f})" if intervals and np.isfinite(low) else ""
        return f"{value:.{digits}f}{ends}"

    def worst(name: str) -> str:
        values = table[name].drop(OVERALL).dropna()
        if values.empty:
            return "undefined"
        site = values.idxmin() if name.startswith(_HIGHER_IS_BETTER) else values.idxmax()
        return cell(name, str(site))

    columns = {"patients": [*map(str, table["patients"]), ""]}
    for name in measures or known:
        columns[name] = [*(cell(name, site) for site in table.index), worst(name)]
    return pd.DataFrame(columns, [*table.index, "worst site"])
