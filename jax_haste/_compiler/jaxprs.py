"""Edits jaxprs. What does not change stays the same object, for which JAX keeps its caches."""

from collections.abc import Callable
from typing import Any

from jax.extend import core


def opened(jaxpr: Any) -> Any:
    """The Jaxpr of a ClosedJaxpr. Later versions of JAX have one class for both."""
    return jaxpr if isinstance(jaxpr, core.Jaxpr) else jaxpr.jaxpr


def edited(jaxpr: Any, **fields: list[Any]) -> Any:
    """A Jaxpr or ClosedJaxpr with other `eqns` or `invars`."""
    inner = opened(jaxpr)
    if all(
        list(map(id, new)) == list(map(id, getattr(inner, name))) for name, new in fields.items()
    ):
        return jaxpr
    return (
        inner.replace(**fields) if inner is jaxpr else jaxpr.replace(jaxpr=inner.replace(**fields))
    )


def with_bodies(eqn: Any, edit: Callable[[Any], Any]) -> Any:
    """Edits each jaxpr among an equation's parameters."""

    def within(param: Any) -> Any:
        if type(param) is tuple:
            return tuple(map(within, param))
        return edit(param) if isinstance(param, core.Jaxpr | core.ClosedJaxpr) else param

    params = {name: within(param) for name, param in eqn.params.items()}
    pairs = zip(*map(core.jaxprs_in_params, (params, eqn.params)), strict=True)
    return eqn if all(new is old for new, old in pairs) else eqn.replace(params=params)
