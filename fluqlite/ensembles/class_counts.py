"""What a site may say about its classes."""

import numpy as np

from fluqlite.data.preprocessing import MIN_PATIENTS
from fluqlite.engine.site import Site


def reportable_counts(site: Site) -> np.ndarray:
    """The training rows of each class, with 0 for a class that too few patients here have."""
    rows, classes = site.rows("train"), site.schema.outputs
    _, one_each = np.unique(rows.patient * classes + rows.y, return_index=True)
    patients = np.bincount(rows.y[one_each], minlength=classes)
    return np.where(patients >= MIN_PATIENTS, np.bincount(rows.y, minlength=classes), 0)
