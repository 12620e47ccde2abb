"""A calibrated model's guarantees, site by site and class by class, as a table."""

import numpy as np
import pandas as pd

from fluqlite.conformal.calibrator import Conformal
from fluqlite.conformal.planner import ALL_CLASSES
from fluqlite.conformal.scope import Scope
from fluqlite.data.federation import OVERALL
from fluqlite.engine.calibration import Calibrated
from fluqlite.engine.predictor import Predictor


def guarantees(model: Predictor) -> pd.DataFrame:
    """Say whom each of a model's thresholds covers.

    Returns:
        A row per site and class, or per site and ``"all classes"`` if one threshold serves them
        all. The site ``"overall"`` stands for predictions that name no site. The columns are:

        - ``scope``: a ``Scope``, which is text and has a ``meaning``;
        - ``threshold``: NaN if it differs from row to row;
        - ``patients``: the calibration patients of the group that the method calibrates: the
          site, its cluster or all sites;
        - ``more_needed``: how many more that group needs for a finite threshold of its own.
    """
    while isinstance(model, Calibrated) and not model.calibrator.makes_sets:
        model = model.base
    if not (isinstance(model, Calibrated) and isinstance(model.calibrator, Conformal)):
        raise ValueError("This model has no conformal sets. Calibrate it with fq.conformal.FCP().")
    rows = []
    for site in [*model.sites, None]:
        state = model.fitted.at(site)
        scopes = model.calibrator.scopes(state)
        left_out = site and model.fitted.personal and site not in model.fitted.personal
        names = model.schema.classes if len(scopes) > 1 else [ALL_CLASSES]
        parts = (state.get(part, np.nan) for part in ("thresholds", "patients", "more_needed"))
        columns = (np.broadcast_to(part, len(scopes)) for part in parts)
        for name, scope, threshold, *counts in zip(names, scopes, *columns, strict=True):
            stated = scope if model.guarantee and not left_out else Scope.NONE
            stated = Scope.TRIVIAL if threshold == np.inf else stated
            rows.append([site or OVERALL, name, stated, threshold, *counts])
    labels = ["site", "class", "scope", "threshold", "patients", "more_needed"]
    # Built as objects, since pandas would turn the scopes into plain text.
    table = pd.DataFrame(rows, columns=labels, dtype=object).set_index(["site", "class"])
    return table.astype({"threshold": "float64", "patients": "int64", "more_needed": "Int64"})
