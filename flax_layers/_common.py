"""What layers and cells share: their parameters, their options and their random streams."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jax_haste import CELLS
from jax_haste.extend import Keys, carry_of, check_rate, check_size, is_layer_name, real_of

# The attributes that hold each parameter's initialiser and its transform.
_HOOKS = {
    "kernel": ("kernel_init", "kernel_transform"),
    "recurrent_kernel": ("recurrent_kernel_init", "recurrent_transform"),
    "recurrent_scale": ("recurrent_kernel_init", "recurrent_transform"),
    "bias": ("bias_init", "bias_transform"),
    "recurrent_bias": ("bias_init", "bias_transform"),
}
_OPTIONS = (
    "dropout",
    "zoneout",
    "cell_zoneout",
    "activation",
    "dtype",
    "precision",
    "implementation",
)
_PARAMETERS = {p.name for function in CELLS for p in function.cell.parameters}


def refuse_unused(owner: nn.Module, config: Any, used: list[str]) -> None:
    """Raises if `owner` was given parameters of a layer with other options. Flax ignores them.

    Names that no recurrent layer uses are left alone, as they may belong to a subclass.
    """
    given = owner.variables.get("params", {})
    unused = [n for n in given if n not in used and (n in _PARAMETERS or is_layer_name(n))]
    if unused:
        place = f" at {'/'.join(owner.path)}" * bool(owner.path)
        raise ValueError(
            f"the parameters{place} have {unused}, which this {type(config).__name__} would not "
            f"use: it takes {used}. Give it the cell, num_layers, bidirectional and use_bias that "
            "they were made with, or remove them."
        )


def declare(owner: nn.Module, config: Any, input_size: int) -> dict[str, Array]:
    """Declares one layer's parameters in `owner`, and returns them ready for the function."""
    cell, features, params = config.function.cell, check_size("features", config.features), {}
    used = [p for p in cell.parameters if config.use_bias or not p.optional]
    refuse_unused(owner, config, [parameter.name for parameter in used])
    for parameter in used:
        hooks = _HOOKS.get(parameter.name)
        custom, transform = (getattr(config, hook) for hook in hooks) if hooks else (None, None)
        value = owner.param(
            parameter.name,
            parameter.initializer(cell.gates, custom, config.forget_bias),
            parameter.shape(cell.gates, input_size, features),
            config.param_dtype,
        )
        params[parameter.name] = transform(value) if transform else value
    return params


def options(config: Any) -> dict[str, Any]:
    return {name: getattr(config, name) for name in _OPTIONS}


def zero_carry(config: Any, shape: tuple[int, ...]) -> Any:
    dtype = real_of(config.param_dtype if config.dtype is None else config.dtype)
    states = config.function.cell.info.states
    return carry_of(tuple(jnp.zeros((*shape, config.features), dtype) for _ in range(states)))


def is_training(module: Any, deterministic: bool | None, **rates: float) -> bool:
    """Whether this call draws masks. `init` never does, so that it needs only its one key."""
    if max(map(check_rate, rates, rates.values())) == 0:
        return False
    deterministic = nn.merge_param("deterministic", module.deterministic, deterministic)
    return not deterministic and not module.is_initializing()


def draw(module: nn.Module, *streams: str) -> Array:
    """A key from the first of the streams that there is. Flax would fall back to "params"."""
    for stream in streams:
        if module.has_rng(stream):
            return module.make_rng(stream)
    advice = f'Pass rngs={{"{streams[-1]}": key}} to apply'
    if isinstance(module, nn.RNNCellBase):
        advice += (
            ', and give nn.RNN split_rngs={"params": False, "dropout": False, "zoneout": True}'
        )
    names = " or ".join(f'"{stream}"' for stream in streams)
    raise ValueError(f"{type(module).__name__} needs the {names} RNG stream to train. {advice}.")


def keys(module: Any, training: bool, zoneout_streams: tuple[str, ...]) -> Keys:
    zones_out = training and (module.zoneout or module.cell_zoneout)
    return Keys(
        draw(module, "dropout") if training and module.dropout else None,
        draw(module, *zoneout_streams) if zones_out else None,
    )
