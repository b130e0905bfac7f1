"""Carries as users hold them, and states as layers do: a tuple with h first."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jax_haste._cells.definitions import Cell, State


class LSTMCarry(NamedTuple):
    """The carry of an LSTM, in Flax's order. PyTorch and Haste order it (h, c)."""

    c: Array
    h: Array


jax.export.register_namedtuple_serialization(LSTMCarry, serialized_name="jax_haste.LSTMCarry")

# "memory" is missing on purpose: it is c in most papers, but h in Keras.
_ROLES = {"h": "h", "hidden": "h", "c": "c", "cell": "c"}
_FIELD = re.compile(rf"(?:state|prev|initial)?({'|'.join(_ROLES)})(?:state|prev|[0ntx])?")


def role_of(field: str) -> str | None:
    """Which state a field's name clearly means: "h", "c" or None."""
    match = _FIELD.fullmatch(field.lower().replace("_", ""))
    return _ROLES[match[1]] if match else None


def _roles(pair: Any) -> Sequence[str | None]:
    """What each member of an LSTM's carry is. Only a pair without names is read by position."""
    fields = getattr(pair, "_fields", ("c", "h"))
    roles = [role_of(field) for field in fields]
    if set(roles) != {"c", "h"}:
        raise TypeError(
            f"initial_carry: the fields {fields} of {type(pair).__name__} do not say which is c "
            "and which h. Name them c and h, or cell and hidden, or pass LSTMCarry(c=..., h=...)."
        )
    return roles


def parts_of(cell: Cell, carry: Any) -> Sequence[Any]:
    """The members of a user's carry, with h first."""
    is_sequence = isinstance(carry, tuple | list)
    if cell.info.states == 1 and not is_sequence:
        return (carry,)
    expected = "one array, h" if cell.info.states == 1 else "a pair (c, h), such as LSTMCarry"
    came = type(carry).__name__ + (f" of length {len(carry)}" if is_sequence else "")
    if is_sequence and any(map(_holds_arrays, carry)):
        # NumPy would stack [(c0, h0), (c1, h1)] into two arrays, perhaps of the right shape.
        came += ", whose members hold several arrays"
    elif cell.info.states == 2 and is_sequence and len(carry) == 2:
        return [carry[_roles(carry).index(role)] for role in "hc"]
    hint = " Join several layers' carries with jax.tree.map(lambda *v: jnp.stack(v), *carries)."
    raise TypeError(
        f"initial_carry: the carry of {cell.name} must be {expected}, but got {came}."
        + hint * is_sequence
    )


def _holds_arrays(part: Any) -> bool:
    return isinstance(part, tuple | list) and any(map(np.ndim, jax.tree.leaves(part)))


def carry_of(state: State, like: Any = None) -> Any:
    """A carry of the same type as `like`."""
    if len(state) == 1:
        return state[0]
    kind: Any = LSTMCarry if like is None else type(like)
    return getattr(kind, "_make", kind)([state[role == "c"] for role in _roles(like)])
