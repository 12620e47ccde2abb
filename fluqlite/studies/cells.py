"""The setting of the studies on ensembles and evidence: blood cells, of which one type is unseen.

Images are halved and the network is dense, so that hundreds of runs take minutes. A convolutional
network is more accurate, and may rank the methods differently.
"""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import fluqlite as fq
from fluqlite.data.rows import Rows
from fluqlite.data.splits import SPLITS, SiteData
from fluqlite.engine.prediction import entropy

MODEL = fq.models.MLP((64,), dropout=0.2)
SPLIT: dict[str, Any] = {"max_patients": 4000, "validation": 0.15, "calibration": 0, "test": 0.25}
SKEWED: dict[str, Any] = {"sites": 8, "partition": fq.Dirichlet(0.5), **SPLIT}
_SMALLEST_HALVED = 16


def blood() -> str:
    """The blood cell data: the file that ``FLUQLITE_BLOOD`` names, or the published set."""
    return os.environ.get("FLUQLITE_BLOOD", "bloodmnist")


def halved(federation: fq.Federation) -> fq.Federation:
    """Return the federation with each two by two pixels averaged, unless the images are tiny."""
    schema = federation.schema
    if schema.layout not in ("HW", "HWC") or min(schema.shape[:2]) < _SMALLEST_HALVED:
        return federation

    def halve(rows: Rows) -> Rows:
        height, width = (side // 2 * 2 for side in schema.shape[:2])
        corners = [rows.x[:, top:height:2, left:width:2] for top in (0, 1) for left in (0, 1)]
        return replace(rows, x=np.array(corners, np.float32).mean(axis=0))

    sites = {
        name: SiteData(*(halve(site[split]) for split in SPLITS))
        for name, site in federation.sites.items()
    }
    shape = next(iter(sites.values())).train.x.shape[1:]
    public = None if federation.public is None else halve(federation.public)
    return replace(federation, sites=sites, public=public, schema=replace(schema, shape=shape))


def negative(x: np.ndarray) -> np.ndarray:
    """Return images with light and dark exchanged, as no microscope of ours would give them."""
    return x.max() - x


def doubt(prediction: fq.Prediction) -> np.ndarray:
    """A method's own OOD score, or else its epistemic part, or else the entropy."""
    own = (score for score in (prediction.ood_score, prediction.epistemic) if score is not None)
    return next(own, entropy(prediction.probs))


def scores(model: fq.Predictor, rows: Rows, unseen: Rows) -> pd.Series:
    """A global model's scores on familiar rows, and how well it tells two other kinds from them."""
    known, new, far = map(model.predict, (rows.x, unseen.x, negative(rows.x)))
    measures = {name: getattr(fq.metrics, name) for name in ("accuracy", "nll", "ece")}
    return pd.Series(
        {name: measure(known.probs, rows.y) for name, measure in measures.items()}
        | {
            "unseen by entropy": fq.metrics.ood_auroc(entropy(known.probs), entropy(new.probs)),
            "unseen": fq.metrics.ood_auroc(doubt(known), doubt(new)),
            "negative": fq.metrics.ood_auroc(doubt(known), doubt(far)),
        }
    )
