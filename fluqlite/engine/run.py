"""A trained model, with the record of its training."""

from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from fluqlite.data.preprocessing import Preprocessing
from fluqlite.data.schema import Schema
from fluqlite.engine.ledger import Ledger
from fluqlite.engine.messages import Message, measure
from fluqlite.engine.method import Fitted, Method
from fluqlite.engine.modules import Model, build_module
from fluqlite.engine.network import Network
from fluqlite.engine.prediction import Prediction
from fluqlite.engine.predictor import Predictor
from fluqlite.models import Architecture
from fluqlite.settings import describe, rebuild

HISTORY_COLUMNS = ["round", "site", "rows", "loss", "accuracy", "bytes"]


def build_network(method: Method, model: Model, schema: Schema, seed: int) -> Network:
    """Return the network that a method trains, started from ``seed``."""

    def build() -> nn.Module:
        return method.adapt(build_module(model, schema, method.outputs(schema)), schema)

    return Network(build, schema.model_shape, seed)


def describe_model(model: Model, network: Network) -> dict[str, Any]:
    """The settings of a built-in model, and for any model the names and shapes of its tensors."""
    tensors = [*network.module.named_parameters(), *network.module.named_buffers()]
    return {
        "architecture": describe(model) if isinstance(model, Architecture) else None,
        "tensors": [[name, list(tensor.shape), name in network.shapes] for name, tensor in tensors],
        "layers": [type(layer).__name__ for layer in network.module.modules()],
    }


@dataclass(eq=False, repr=False)
class Run(Predictor):
    """What :func:`fluqlite.train` returns.

    Attributes:
        method: The method that trained it.
        fitted: The state that it predicts from.
        settings: The seed, rounds and other settings of the run.
        device: Where it predicts.
    """

    method: Method
    model: Model
    network: Network
    schema: Schema
    preprocessing: Preprocessing
    fitted: Fitted
    sites: list[str]
    ledger: Ledger
    settings: dict[str, Any]
    scores: list[list[Any]]
    device: torch.device

    @property
    def history(self) -> pd.DataFrame:
        """Validation scores by round and site, with the bytes of training until then."""
        return pd.DataFrame(self.scores, columns=HISTORY_COLUMNS).astype({"accuracy": float})

    @property
    def is_personal(self) -> bool:
        return bool(self.fitted.personal)

    def module(self, site: str | None = None) -> nn.Module:
        """Return a copy of the trained torch module. It takes prepared inputs, not raw ones."""
        state = self.fitted.at(site)
        if state.get("parameters", torch.empty(0)).shape != (self.network.size,):
            raise ValueError(f"{type(self.method).__name__} has no single network here.")
        return self.network.to_module(state)

    def prepared(self, x: np.ndarray) -> Tensor:
        """Return raw inputs as the network receives them."""
        return torch.from_numpy(self.preprocessing.inputs(x, self.schema)).to(self.device)

    def features(self, x: np.ndarray, site: str | None = None) -> np.ndarray:
        return self.method.features(self.network, self.fitted.at(site), self.prepared(x)).numpy()

    def predict_checked(self, x: np.ndarray, site: str | None) -> Prediction:
        inputs, task = self.prepared(x), self.schema.task
        prediction = self.method.predict(self.network, self.fitted.at(site), inputs, task)
        return (
            _in_target_units(prediction, self.preprocessing) if task == "regression" else prediction
        )

    def size_for(self, site: str) -> int:
        return sum(size for _, size in measure(self.fitted.at(site)))

    def pack(self) -> tuple[dict[str, Any], Message]:
        description = {
            "fluqlite": version("fluqlite"),
            "method": describe(self.method),
            "model": describe_model(self.model, self.network),
            "schema": asdict(self.schema),
            "sites": self.sites,
            "settings": self.settings,
            "history": self.scores,
            "ledger": self.ledger.to_json(),
        }
        state = {"preprocessing": vars(self.preprocessing), "frozen": self.network.frozen}
        return description, state | vars(self.fitted)

    @classmethod
    def unpack(
        cls,
        description: dict[str, Any],
        state: Message,
        model: Model | None,
        own: list[object],
        device: torch.device,
    ) -> "Run":
        """Invert :meth:`pack`, given the user's model and classes if it needs them."""
        saved = description["model"]
        if model is None and saved["architecture"] is None:
            raise ValueError(
                "This model was trained with your own module, whose code is not saved. "
                "Pass the same function again: fq.load(folder, model=make_module)."
            )
        model = model or rebuild(saved["architecture"])
        method, schema = (
            rebuild(description["method"], own),
            Schema.from_json(description["schema"]),
        )
        network = build_network(method, model, schema, description["settings"]["seed"])
        given = describe_model(model, network)
        for part in ("tensors", "layers"):
            if given[part] != saved[part]:
                raise ValueError(f"The model given to load() has other {part} than the saved one.")
        for name, values in network.frozen.items():
            values.copy_(state["frozen"][name])
        return cls(
            method=method,
            model=model,
            network=network,
            schema=schema,
            preprocessing=Preprocessing(**state["preprocessing"]),
            fitted=Fitted(state["shared"], state["personal"]),
            sites=description["sites"],
            ledger=Ledger.from_json(description["ledger"]),
            settings=description["settings"],
            scores=description["history"],
            device=device,
        )

    def __repr__(self) -> str:
        return f"Run({self.method}, {self.settings['rounds']} rounds, {len(self.sites)} sites)"


def _in_target_units(prediction: Prediction, preprocessing: Preprocessing) -> Prediction:
    """Undo the scaling of regression targets. The two parts of the uncertainty are variances."""
    scale, changed = preprocessing.target_scale, {}
    for name, values in vars(prediction).items():
        if values is None:
            continue
        if name in ("mean", "samples", "intervals"):
            changed[name] = values * scale + preprocessing.target_mean
        elif name in ("std", "aleatoric", "epistemic"):
            changed[name] = values * scale ** (1 if name == "std" else 2)
    return replace(prediction, **changed)
