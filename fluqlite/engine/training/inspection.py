"""Recognises modules that are nothing but a chain of layers."""

from torch import nn


def _has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in vars(module)
    )


def sequential_layers(module: nn.Module, name: str = "") -> list[tuple[str, nn.Module]] | None:
    """Return the named layers of nested ``nn.Sequential``s in order, or ``None`` if one is hooked.

    Any other module is a chain of one layer.
    """
    if _has_hooks(module):
        return None
    if type(module).forward is not nn.Sequential.forward:
        return [(name, module)]
    layers = []
    for key, child in module._modules.items():
        inner = None if child is None else sequential_layers(child, f"{name}.{key}".lstrip("."))
        if inner is None:
            return None
        layers += inner
    return layers
