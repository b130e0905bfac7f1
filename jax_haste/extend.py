"""The parts from which `flax_layers` builds its modules, for wrappers in other frameworks.

As with `jax.extend`, these may change between releases.
"""

from jax_haste._carry import carry_of, parts_of, role_of
from jax_haste._cells.control import Keys, Steps, clamped_lengths, drop, valid_steps
from jax_haste._cells.parameters import Initializer, is_layer_name, layer_name, real_of
from jax_haste._checks import array as check_array
from jax_haste._checks import rate as check_rate
from jax_haste._checks import sequence as check_sequence
from jax_haste._checks import size as check_size
from jax_haste._checks import step_input as check_step_input
from jax_haste._checks import steps as check_steps

__all__ = [
    "Initializer",
    "Keys",
    "Steps",
    "carry_of",
    "check_array",
    "check_rate",
    "check_sequence",
    "check_size",
    "check_step_input",
    "check_steps",
    "clamped_lengths",
    "drop",
    "is_layer_name",
    "layer_name",
    "parts_of",
    "real_of",
    "role_of",
    "valid_steps",
]
