"""Carries as users hold them, and states as layers do: a tuple with h first."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jax import Array

from jax_haste._cells import Cell, State


class LSTMCarry(NamedTuple):
    """The carry of an LSTM, in Flax's order. PyTorch and Haste order it (h, c)."""

    c: Array
    h: Array


def parts_of(cell: Cell, carry: Any) -> Sequence[Any]:
    is_sequence = isinstance(carry, tuple | list)
    if cell.info.states == 1 and not is_sequence:
        return (carry,)
    if cell.info.states == 2 and is_sequence and len(carry) == 2:
        return carry[::-1]
    expected = "one array, h" if cell.info.states == 1 else "a pair (c, h), such as LSTMCarry"
    size = f" of length {len(carry)}" if is_sequence else ""
    raise TypeError(
        f"initial_carry: the carry of {cell.name} must be {expected}, "
        f"but got {type(carry).__name__}{size}"
    )


def carry_of(state: State, like: Any = None) -> Any:
    """A carry of the same type as `like`."""
    if len(state) == 1:
        return state[0]
    kind: Any = LSTMCarry if like is None else type(like)
    return getattr(kind, "_make", kind)(state[::-1])
