"""Builds the module that a run trains, and refuses one that does not fit the data."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from fluqlite.data.schema import Schema
from fluqlite.models import Architecture

Model = Architecture | Callable[[], nn.Module]
"""A built-in model's settings, or a function that returns a new module."""


def build_module(model: Model, schema: Schema, outputs: int) -> nn.Module:
    """Return a new single-precision module on the CPU, checked on a batch of zeros."""
    if isinstance(model, type) and issubclass(model, Architecture):
        raise TypeError(f"Pass model={model.__name__}(), with the brackets.")
    if isinstance(model, Architecture):
        module = model.build(schema.model_shape, outputs)
    elif isinstance(model, nn.Module) or not callable(model):
        raise TypeError(
            "model must be one of fq.models, or a function that returns a new torch module. "
            "To start from a module that you already have, pass model=lambda: module."
        )
    else:
        made = model()
        if not isinstance(made, nn.Module):
            raise TypeError(f"model() returned a {type(made).__name__}, not a torch module.")
        module = copy.deepcopy(made).to("cpu", torch.float32)
    _check_outputs(module.eval(), schema, outputs)
    return module


def _check_outputs(module: nn.Module, schema: Schema, outputs: int) -> None:
    last = module
    while isinstance(last, nn.Sequential) and len(last):
        last = last[-1]
    if schema.task != "regression" and isinstance(last, nn.Softmax | nn.Sigmoid):
        raise ValueError(f"The model must return logits. Remove its last {type(last).__name__}.")
    shape = schema.model_shape
    try:
        with torch.no_grad():
            result = module(torch.zeros(2, *shape))
    except (RuntimeError, IndexError, ValueError) as error:
        raise ValueError(f"The model cannot take inputs of shape {shape}: {error}") from error
    if not isinstance(result, Tensor):
        raise ValueError(f"The model must return one tensor, not a {type(result).__name__}.")
    pixels = shape[1:] if schema.task == "segmentation" else ()
    allowed = [(2, outputs, *pixels)]
    if outputs == 1 or (outputs == 2 and schema.task == "classification"):
        allowed += [(2, 1, *pixels), (2, *pixels)]
    if result.shape not in allowed:
        raise ValueError(
            f"For 2 rows the model returns shape {tuple(result.shape)}, "
            f"but this {schema.task} task needs {allowed[0]}."
        )
