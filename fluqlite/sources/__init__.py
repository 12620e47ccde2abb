"""Where uncertainty comes from: a dial for each source, and a way to see which part responds."""

from fluqlite.data.corruptions import (
    add_noise,
    drop_values,
    flip_labels,
    hold_out_class,
    shift_deployment,
    shift_populations,
    shift_scanners,
    thin_training,
)
from fluqlite.sources.aggregation import LostUpdates, Quantize
from fluqlite.sources.decomposition import Parts, decompose, split_entropy
from fluqlite.sources.dials import Dials
from fluqlite.sources.hierarchy import HierarchicalEnsemble

__all__ = [
    "Dials",
    "HierarchicalEnsemble",
    "LostUpdates",
    "Parts",
    "Quantize",
    "add_noise",
    "decompose",
    "drop_values",
    "flip_labels",
    "hold_out_class",
    "shift_deployment",
    "shift_populations",
    "shift_scanners",
    "split_entropy",
    "thin_training",
]
