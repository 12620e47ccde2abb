"""What a number of calibration patients can deliver, before any model is trained."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betainc, betaincinv

from fluqlite.checks import in_range, whole_number
from fluqlite.conformal.ranks import conformal_rank, scores_needed
from fluqlite.data.federation import OVERALL

ALL_CLASSES = "all classes"
_FINEST_TOLERANCE = 0.002


def cases_needed(
    alpha: float = 0.1, *, sites: int = 1, tolerance: float | None = None, confidence: float = 0.9
) -> int:
    r"""The number of calibration patients from which a threshold is finite, or also steady.

    Args:
        alpha: The allowed miscoverage.
        sites: The number of sites that FCP pools; 1 for a site's own threshold.
        tolerance: If given, coverage must also reach :math:`1 - \alpha -` ``tolerance`` for a
            share ``confidence`` of calibration samples, at this size and every larger one.
            For several sites, that assumes that they are alike.
        confidence: See ``tolerance``.
    """
    whole_number("sites", sites)
    finite = scores_needed(sites, alpha)
    if tolerance is None:
        return finite
    in_range("tolerance", tolerance, least=_FINEST_TOLERANCE, below=1 - alpha)
    in_range("confidence", confidence, above=0, below=1)
    enough = math.ceil(-math.log1p(-confidence) / (2 * tolerance**2))  # by Hoeffding's inequality
    sizes = np.arange(finite, max(finite, enough) + 1)
    ranks = np.ceil((1 - alpha) * (sizes + sites) - 1e-7).clip(max=sizes)
    too_low = betainc(ranks, sizes + 1 - ranks, 1 - alpha - tolerance)
    return int(sizes[too_low > 1 - confidence].max(initial=finite - 1)) + 1


def plan(
    counts: Any, alpha: float = 0.1, *, tolerance: float = 0.05, confidence: float = 0.9
) -> pd.DataFrame:
    r"""Say which coverage each site and class can reach, and how much it will scatter.

    With n scores and the rank r, the coverage that one calibration sample delivers follows
    :math:`\mathrm{Beta}(r, n + 1 - r)`, whatever the model, if scores do not tie.

    Args:
        counts: Calibration patients per site and class, as a data frame or as
            ``{site: {class: count}}``; or per site alone, as ``{site: count}``.
        alpha: The allowed miscoverage.
        tolerance: How far below :math:`1 - \alpha` coverage may fall and still count as steady.
        confidence: The share of calibration samples that ``low`` to ``high`` spans, and that must
            be steady.

    Returns:
        A row per site and class, with the totals ``"all classes"`` and ``"overall"``. The overall
        rows describe FCP, and their scatter is that of sites that are alike. The columns are:

        - ``patients``;
        - ``highest_level``: the highest coverage for which the threshold is finite;
        - ``attainable``: whether :math:`1 - \alpha` is within that;
        - ``more_needed``: how many more patients would make it so;
        - ``mean``, ``low``, ``high``: the coverage to expect, which is 1 if it is not attainable;
        - ``more_for_steady``: how many more patients would make coverage steady.
    """
    table = _read_counts(counts)
    if ALL_CLASSES not in table:
        table[ALL_CLASSES] = table.sum(axis=1)
    sites, tails = len(table), [(1 - confidence) / 2, (1 + confidence) / 2]
    table.loc[OVERALL] = table.sum()
    steady = {
        pooled: cases_needed(alpha, sites=pooled, tolerance=tolerance, confidence=confidence)
        for pooled in {1, sites}
    }
    rows = []
    for (place, _), count in np.ndenumerate(table.to_numpy()):
        patients, pooled = int(count), sites if place == sites else 1
        rank = conformal_rank(patients, pooled, alpha)
        attainable = rank <= patients
        low, high = betaincinv(rank, patients + 1 - rank, tails) if attainable else (1.0, 1.0)
        rows.append(
            {
                "patients": patients,
                "highest_level": patients / (patients + pooled),
                "attainable": attainable,
                "more_needed": max(scores_needed(pooled, alpha) - patients, 0),
                "mean": min(rank / (patients + 1), 1.0),
                "low": low,
                "high": high,
                "more_for_steady": max(steady[pooled] - patients, 0),
            }
        )
    index = pd.MultiIndex.from_product([table.index, table.columns], names=["site", "class"])
    return pd.DataFrame(rows, index)


def _read_counts(counts: Any) -> pd.DataFrame:
    if isinstance(counts, pd.DataFrame):
        table = counts
    elif isinstance(counts, dict | pd.Series):
        rows = {s: c if isinstance(c, dict) else {ALL_CLASSES: c} for s, c in counts.items()}
        table = pd.DataFrame([*rows.values()], list(rows)).fillna(0)
    else:
        raise TypeError('Give counts as a data frame, or as in {"north": {"ill": 12, "well": 80}}.')
    values = table.to_numpy()
    is_numeric = values.size and values.dtype.kind in "iuf" and np.isfinite(values).all()
    if not (is_numeric and (values >= 0).all() and (values % 1 == 0).all()):
        raise ValueError("The counts must be whole numbers of at least 0, for at least one site.")
    if OVERALL in table.index:
        raise ValueError(f"No site can be called {OVERALL!r}: the plan uses it for all sites.")
    return table.astype(np.int64)
