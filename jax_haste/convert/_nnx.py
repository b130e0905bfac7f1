"""NNX modules, which unlike bare weights also show the settings of their cells."""

import sys
from typing import Any

import jax

from jax_haste._function import RecurrentFunction
from jax_haste.convert._common import refuse
from jax_haste.convert._flax_cells import Cell, text
from jax_haste.convert._options import Options, activations_of, confirm

_NAMES = {
    jax.numpy.tanh: "tanh",
    jax.lax.tanh: "tanh",
    jax.nn.relu: "relu",
    jax.nn.sigmoid: "sigmoid",
}


def _nnx() -> Any:
    """NNX if it is loaded. If it is not, no argument can be one of its objects."""
    return sys.modules.get("flax.nnx")


def _is_module(value: Any) -> bool:
    return _nnx() is not None and isinstance(value, _nnx().Module)


def state_of(value: Any) -> Any:
    """An NNX module's variables, without its random streams. Anything else comes back as it is."""
    if not _is_module(value):
        return value
    return _nnx().state(value, _nnx().Not(_nnx().RngState))


def check_settings(model: Any, cell: Cell, function: RecurrentFunction, activation: str) -> None:
    """If `model` is an NNX module, checks that this cell within it has the function's maths."""
    if not _is_module(model):
        return
    modules = {tuple(map(str, path)): module for path, module in _nnx().iter_modules(model)}
    module, where = modules[cell.path], f"the cell {text(cell.path) or 'given'}, with"
    if getattr(module, "residual", False):
        raise refuse(f"{where} residual=True,")
    found = {}
    for name, allowed in (("gate_fn", ("sigmoid",)), ("activation_fn", activations_of(function))):
        if hasattr(module, name):
            value = getattr(module, name)
            found[name] = _NAMES.get(value)
            if found[name] not in allowed:
                raise refuse(f"{where} {name}={getattr(value, '__name__', value)},")
    if function.cell.has_activation:
        confirm(function, Options(found.get("activation_fn") or activation), Options(activation))
