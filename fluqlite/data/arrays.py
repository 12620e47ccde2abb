"""Turns users' arrays and data frames into checked rows with one schema."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import numpy as np
import pandas as pd

from fluqlite.data.rows import Rows
from fluqlite.data.schema import Layout, Schema, Task

MAX_CLASSES = 1000
_MAX_CHANNELS = 4
_AXES = {"table": 1, "HW": 2, "HWC": 3, "CHW": 3}


def read_inputs(x: Any, schema: Schema, where: str = "x") -> np.ndarray:
    """Return ``x`` as a numeric array of the schema's shape, matching named columns by name."""
    if isinstance(x, pd.DataFrame) and schema.features:
        x = x.rename(columns=str)
        if absent := [name for name in schema.features if name not in x.columns]:
            raise ValueError(f"{where} lacks the columns {absent}.")
        x = x[list(schema.features)]
    array = _numeric(x, where)
    if array.shape[1:] != schema.shape:
        wanted = ", ".join(map(str, ("rows", *schema.shape)))
        raise ValueError(f"{where} has shape {array.shape}, but ({wanted}) is needed.")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        if np.isinf(array).any():
            raise ValueError(f"{where} holds infinite values. Use NaN for a missing value.")
        if schema.layout != "table":
            raise ValueError(f"{where} holds NaN. Only tables may have missing values.")
    return array


def read_sources(
    sources: Mapping[str, tuple[Any, Any]],
    ids: Mapping[str, Any] | None,
    *,
    task: Task,
    classes: Sequence[Any] | None,
    layout: Layout | None,
) -> tuple[Schema, dict[str, Rows]]:
    """Check each source's ``(x, y)`` and derive the schema that they share."""
    _check_arguments(sources, ids, task)
    labels = {name: _read_targets(y, task, f"y of {name!r}") for name, (_, y) in sources.items()}
    names: tuple[str, ...] = ()
    if task == "classification":
        names, labels = _number_classes(labels, classes)
    # A data frame sets the schema if there is one, so that all frames are matched by column name.
    first = min(sources, key=lambda name: (not isinstance(sources[name][0], pd.DataFrame), name))
    schema = _infer_schema(sources[first][0], f"x of {first!r}", task, names, layout)
    rows = {}
    for name, (x, _) in sources.items():
        if isinstance(x, pd.DataFrame) and schema.features:
            extra = [column for column in map(str, x.columns) if column not in schema.features]
            if extra:
                raise ValueError(f"x of {first!r} lacks the columns {extra}, which {name!r} has.")
        inputs, y = read_inputs(x, schema, f"x of {name!r}"), labels[name]
        if len(inputs) != len(y):
            raise ValueError(f"{name!r} has {len(inputs)} rows of x but {len(y)} of y.")
        if task == "segmentation" and y.shape[1:] != schema.model_shape[1:]:
            raise ValueError(f"The masks of {name!r} must have the images' height and width.")
        rows[name] = Rows(inputs, y, None if ids is None else _read_ids(ids[name], len(y), name))
    return schema, rows


def _check_arguments(sources: Mapping[str, Any], ids: Any, task: str) -> None:
    if task not in get_args(Task):
        raise ValueError(f"task must be one of {get_args(Task)}, not {task!r}.")
    if not isinstance(sources, Mapping) or not sources:
        raise ValueError('Give at least one site, as in {"north": (x, y)}.')
    for name, pair in sources.items():
        if not isinstance(name, str) or not name:
            raise ValueError(f"A site's name must be non-empty text, not {name!r}.")
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(f"The data of {name!r} must be a pair (x, y).")
    if ids is not None and (not isinstance(ids, Mapping) or set(ids) != set(sources)):
        raise ValueError(f"ids must map each of the sites {sorted(sources)} to its rows' patients.")


def _as_array(values: Any, where: str) -> np.ndarray:
    """Convert to an array in which missing values stay missing.

    ``np.asarray`` alone uncovers a masked array's entries, and turns NaN among text into "nan".
    """
    if np.ma.is_masked(values):
        exact = values.astype(np.float64 if values.dtype.kind in "biuf" else object)
        return exact.filled(np.nan)
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{where} has rows of different shapes.") from None
    if array.dtype.kind == "S":
        return np.char.decode(array)
    from_list = array.dtype.kind == "U" and not isinstance(values, np.ndarray)
    return np.asarray(values, object) if from_list else array


def _numeric(values: Any, where: str) -> np.ndarray:
    if isinstance(values, pd.DataFrame):
        types = values.dtypes.items()
        if text := [name for name, dtype in types if not pd.api.types.is_numeric_dtype(dtype)]:
            raise ValueError(f"{where} has columns that are not numeric: {text}.")
        return values.to_numpy(np.float64, na_value=np.nan)
    array = _as_array(values, where)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind in "cmM":
        raise ValueError(f"{where} must hold real numbers, not {array.dtype}.")
    try:
        return np.where(pd.isna(array), np.nan, array.astype(object)).astype(np.float64)
    except (TypeError, ValueError):
        # NumPy's own message would quote a patient's value.
        raise ValueError(f"{where} holds values that are not numbers.") from None


def _infer_schema(
    x: Any, where: str, task: Task, classes: tuple[str, ...], layout: Layout | None
) -> Schema:
    shape = _numeric(x, where).shape[1:]
    if not shape or 0 in shape:
        raise ValueError(f"{where} needs a row per case and at least one column.")
    layout = layout or _infer_layout(shape, where)
    if layout not in get_args(Layout) or _AXES.get(layout, len(shape)) != len(shape):
        raise ValueError(f"layout={layout!r} does not describe inputs of shape {shape}.")
    features = tuple(map(str, x.columns)) if isinstance(x, pd.DataFrame) else ()
    if len(set(features)) < len(features):
        raise ValueError(f"{where} has two columns with the same name.")
    return Schema(task, shape, layout, classes, features)


def _infer_layout(shape: tuple[int, ...], where: str) -> Layout:
    if len(shape) <= 2:
        return "table" if len(shape) == 1 else "HW"
    if len(shape) > 3:
        return "as-is"
    first, last = shape[0] <= _MAX_CHANNELS, shape[2] <= _MAX_CHANNELS
    if first == last:
        raise ValueError(
            f"The channel axis of {where}, with images of shape {shape}, is ambiguous. "
            'Pass layout="CHW" or layout="HWC".'
        )
    return "CHW" if first else "HWC"


def _read_targets(values: Any, task: Task, where: str) -> np.ndarray:
    y = _as_array(values, where)
    if y.dtype.kind in "cmM":
        raise ValueError(f"{where} must hold real numbers or text, not {y.dtype}.")
    if y.ndim == 0 or len(y) == 0:
        raise ValueError(f"{where} has no rows.")
    if y.ndim == (4 if task == "segmentation" else 2) and y.shape[1] == 1:
        y = y[:, 0]
    if missing := int(pd.isna(y).sum()):
        raise ValueError(f"{where} has {missing} missing values. Every row needs a target.")
    if task == "segmentation":
        if y.ndim != 3 or not np.isin(y, (0, 1)).all():
            raise ValueError(f"{where} must be masks of 0 and 1, shaped (rows, height, width).")
        return y.astype(np.uint8)
    if y.ndim != 1:
        raise ValueError(f"{where} must hold one target per row, but has shape {y.shape}.")
    if task == "regression":
        y = _numeric(y, where).astype(np.float64)
        if np.isinf(y).any():
            raise ValueError(f"{where} holds infinite values.")
    return y


def _number_classes(
    labels: dict[str, np.ndarray], classes: Sequence[Any] | None
) -> tuple[tuple[str, ...], dict[str, np.ndarray]]:
    found = {label for y in labels.values() for label in pd.unique(y).tolist()}
    known = _infer_classes(found) if classes is None else list(classes)
    number = {label: column for column, label in enumerate(known)}
    if len(number) < max(2, len(known)):
        raise ValueError("Classification needs two or more different classes. Pass classes=[...].")
    if not found <= number.keys():
        if not (all(isinstance(name, str) for name in known) and found <= set(range(len(known)))):
            raise ValueError(f"y holds labels that are not among the classes {known}.")
        number = {column: column for column in range(len(known))}
    numbered = {}
    for name, y in labels.items():
        codes, distinct = pd.factorize(y)
        numbered[name] = np.array([number[label] for label in distinct.tolist()], np.int64)[codes]
    return tuple(map(str, known)), numbered


def _infer_classes(found: set[Any]) -> list[Any]:
    """Labels 0, 1, 2, ... keep their numbers, gaps included; any others are sorted."""
    text = [isinstance(label, str) for label in found]
    if any(text) and not all(text):
        raise ValueError("y mixes text and numbers. Use the same labels at every site.")
    if not any(text) and not all(float(label).is_integer() for label in found):
        raise ValueError('y holds fractions, which are not classes. Pass task="regression".')
    numbered = not any(text) and min(found) >= 0
    count = int(max(found)) + 1 if numbered else len(found)
    if count > MAX_CLASSES:
        raise ValueError(
            f"y implies more than the limit of {MAX_CLASSES} classes. "
            'Name them with classes=[...], or pass task="regression".'
        )
    return list(range(max(count, 2))) if numbered else sorted(found)


def _read_ids(values: Any, rows: int, name: str) -> np.ndarray:
    ids = _as_array(values, f"ids of {name!r}")
    if ids.shape != (rows,):
        raise ValueError(f"{name!r} has {rows} rows, but its ids have shape {ids.shape}.")
    if pd.isna(ids).any():
        raise ValueError(f"The ids of {name!r} have missing values. Every row needs a patient.")
    return ids.astype(str) if ids.dtype == object else ids
