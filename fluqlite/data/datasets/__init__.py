"""Public medical data sets as federations, and bundled sets that need no download."""

from fluqlite.data.datasets.dataset import DataSet
from fluqlite.data.datasets.files import DataCorrupt, DataUnavailable, data_folder
from fluqlite.data.datasets.loading import load, load_or_stand_in
from fluqlite.data.datasets.registry import catalogue, describe, fetch

__all__ = [
    "DataCorrupt",
    "DataSet",
    "DataUnavailable",
    "catalogue",
    "data_folder",
    "describe",
    "fetch",
    "load",
    "load_or_stand_in",
]
