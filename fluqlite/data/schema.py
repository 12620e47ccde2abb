"""What all sites agree on before training: the task, the classes and the form of the inputs."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Task = Literal["classification", "regression", "segmentation"]
Layout = Literal["table", "HW", "HWC", "CHW", "as-is"]


@dataclass(frozen=True)
class Schema:
    """A description of a federation's data that holds nothing about any patient.

    Attributes:
        task: ``"classification"``, ``"regression"`` or ``"segmentation"`` (binary masks).
        shape: The shape of one raw input.
        layout: The meaning of its axes: a ``"table"`` row, an image (``"HW"``, ``"HWC"`` or
            ``"CHW"``), or ``"as-is"`` for any other array, whose axes the model gets unchanged.
        classes: The class names. Class ``c`` is column ``c`` of every prediction.
        features: A table's column names, if it has any.
    """

    task: Task
    shape: tuple[int, ...]
    layout: Layout
    classes: tuple[str, ...] = ()
    features: tuple[str, ...] = ()

    @property
    def is_image(self) -> bool:
        """Whether the inputs are images."""
        return self.layout in ("HW", "HWC", "CHW")

    @property
    def model_shape(self) -> tuple[int, ...]:
        """The shape of one input as a model receives it; images have their channels first."""
        return self.to_model_axes(np.empty((0, *self.shape))).shape[1:]

    @property
    def outputs(self) -> int:
        """How many numbers a model returns per row, or per pixel for segmentation."""
        return len(self.classes) if self.task == "classification" else 1

    def to_model_axes(self, x: np.ndarray) -> np.ndarray:
        """Return a view of raw inputs with the axes that a model expects."""
        if self.layout == "HW":
            return x[:, None]
        return np.moveaxis(x, -1, 1) if self.layout == "HWC" else x

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Schema":
        """Rebuild a schema from ``dataclasses.asdict`` of it, after a passage through JSON."""
        sequences = {name: tuple(fields[name]) for name in ("shape", "classes", "features")}
        return cls(fields["task"], layout=fields["layout"], **sequences)
