"""The public interface of the compiler."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import core, source_info_util

from jax_haste import _checks
from jax_haste._compiler import loop
from jax_haste._compiler.graph import Mark, Unfusable
from jax_haste._compiler.plan import Plan, plan_of
from jax_haste._compiler.residuals import trimmed
from jax_haste._runtime import backend

_ARRAYS = (jax.Array, np.ndarray, np.generic, jax.ShapeDtypeStruct)
_warned: weakref.WeakSet[Any] = weakref.WeakSet()

# So that the loop of `scan` is said to be at its caller's line.
source_info_util.register_exclusion(__file__)


def _split(tree: Any) -> tuple[list[Any], Callable[[Any], Any]]:
    """A tree's arrays, and a function that puts others in their places."""
    leaves, structure = jax.tree.flatten(tree)
    arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, _ARRAYS)}
    places, others = list(arrays), {i: leaf for i, leaf in enumerate(leaves) if i not in arrays}

    def rebuild(new: Any) -> Any:
        merged = others | dict(zip(places, new, strict=True))
        return jax.tree.unflatten(structure, [merged[i] for i in range(len(merged))])

    return list(arrays.values()), rebuild


def _trace(fn: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Returns the call's jaxpr, and a function that finishes the call with another like it."""
    arrays, rebuild_arguments = _split((args, kwargs))
    rebuilders = []

    def flat(*arrays: Any) -> list[Any]:
        args, kwargs = rebuild_arguments(arrays)
        results, rebuild = _split(fn(*args, **kwargs))
        rebuilders.append(rebuild)
        return results

    with jax.disable_jit(False):  # which would unroll every scan
        jaxpr = jax.make_jaxpr(flat)(*arrays)
    return trimmed(jaxpr), lambda other: rebuilders[0](core.jaxpr_as_fun(other)(*arrays))


def _plan(eqn: Any) -> Plan:
    operands, results = ([var.aval for var in side] for side in (eqn.invars, eqn.outvars))
    plan = plan_of(operands, results, eqn.params)
    if not plan.programs:
        raise Unfusable("it carries no array of floats whose next value depends on its last")
    return plan


def _place(eqn: Any) -> str:
    return (
        eqn.params["mark"].place
        if "mark" in eqn.params
        else source_info_util.summarize(eqn.source_info)
    )


def _run_fused(
    owner: Any, traced: tuple[Any, Callable[[Any], Any]], implementation: str | None, nested: bool
) -> Any:
    """If nothing can be fused, this raises, or warns once for each `owner`."""
    (jaxpr, finish), faults = traced, []

    def replace(eqn: Any) -> Any:
        try:
            _plan(eqn)
        except Unfusable as error:
            faults.append(loop.stays(_place(eqn), error))
            return eqn
        return loop.marked(eqn, Mark(implementation, _place(eqn), backend.LIMITS.get()))

    fused = loop.replace_scans(jaxpr, replace, nested)
    if fused is jaxpr and (implementation == "native" or owner not in _warned):
        loop.report(" ".join(faults) or "The function has no lax.scan.", implementation)
        _warned.add(owner)
    return finish(fused)


def fuse(fn: Callable[..., Any] | None = None, implementation: str | None = None) -> Any:
    """Returns `fn` with each recurrent `lax.scan` in it, at any depth, running as a kernel.

    The result takes and returns what `fn` does. Arguments that are not arrays are static.

    Args:
      implementation: None warns if no loop can be fused, and "native" raises. "xla" takes the same
        work out of the loop, but runs what is left as a scan.
    """
    _checks.choice("implementation", implementation, _checks.IMPLEMENTATIONS)
    if fn is None:
        return functools.partial(fuse, implementation=implementation)
    if not callable(fn):
        raise TypeError(f"fuse takes a function, but got {type(fn).__name__}")

    @functools.wraps(fn, updated=())
    def fused(*args: Any, **kwargs: Any) -> Any:
        return _run_fused(fused, _trace(fn, args, kwargs), implementation, nested=True)

    return fused


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    implementation: str | None = None,
) -> tuple[Any, Any]:
    """`lax.scan`, fused. `unroll` applies only if the loop stays a scan. See `fuse`."""
    _checks.choice("implementation", implementation, _checks.IMPLEMENTATIONS)

    def plain(init: Any, xs: Any) -> Any:
        return jax.lax.scan(step, init, xs, length, reverse, unroll)

    return _run_fused(step, _trace(plain, (init, xs), {}), implementation, nested=False)


def explain(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> str:
    """Says what `fuse(fn)` would do with each loop, for these arguments. Runs nothing."""
    platform, lines = backend.platform_of(jax.local_devices()[0]), []

    def describe(eqn: Any) -> Any:
        try:
            plan = _plan(eqn)
            kernels = plan.kernels(platform, Mark(None, _place(eqn), backend.LIMITS.get()))
        except Unfusable as error:
            lines.append(loop.stays(_place(eqn), error))
        else:
            lines.append(f"The loop at {_place(eqn)}, with T={plan.step.length}, is fused:")
            lines.extend(f"  {kernel}" for kernel in kernels)
        return eqn

    loop.replace_scans(_trace(fn, args, kwargs)[0], describe, nested=True)
    return "\n".join(lines) or "The function has no lax.scan."
