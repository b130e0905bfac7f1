"""Makes a scan read less of what an earlier scan wrote, which is mostly a derivative's residuals.

JAX saves both s and s(1 - s) of a sigmoid. Its later versions also save a copy for each step of
what never changes, such as joined weights. Here the reader's step computes the first kind again,
and marks the second kind as steady. JAX then removes the outputs that nothing reads.

Values and derivatives stay as they were, because no custom derivative rule is looked through.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from jax.extend import core
from jax.extend.core.primitives import name_p, scan_p

from jax_haste._compiler.graph import STEADY, Unfusable, Value, ancestors, is_cheap, step_of
from jax_haste._compiler.jaxprs import edited, opened, with_bodies

# For the xs or ys of a scan, gives their value in its step, if that can be analysed.
type Source = Callable[[], Value | None] | None


def _sources(scan: Any) -> dict[Any, Source]:
    """By the scan's variables. Most have no later scan as a reader, so the analysis is lazy."""

    @functools.cache
    def values() -> dict[Any, Value]:
        operands, results = ([var.aval for var in side] for side in (scan.invars, scan.outvars))
        try:
            step = step_of(operands, results, scan.params, keeps_rules=True)
        except Unfusable:
            return {}
        xs = zip(scan.invars[::-1], step.xs[::-1], strict=False)
        ys = zip(scan.outvars[len(step.carries) :], step.ys, strict=True)
        return {var: value for var, value in (*xs, *ys) if not isinstance(var, core.Literal)}

    variables = (v for v in (*scan.invars, *scan.outvars) if not isinstance(v, core.Literal))
    return {var: functools.partial(lambda var: values().get(var), var) for var in variables}


def _reading_less(body: Any, scan: Any, sources: Sequence[Source]) -> Any:
    """The operands of the scan stay as they are, but its new body ignores some."""
    invars = list(opened(body).invars)
    read: dict[Value, int] = {}
    for i, source in enumerate(sources):
        if source and scan.invars[i].aval.ndim > invars[i].aval.ndim and (value := source()):
            read.setdefault(value, i)
    atoms = {value: invars[i] for value, i in read.items()}
    steady = [value for value in read if not value.timed]
    again = [value for value in read if value.timed and is_cheap(value, read)]
    for value in steady + again:
        invars[read[value]] = core.Var(atoms[value].aval)
    eqns = [
        core.new_jaxpr_eqn(
            [invars[read[value]]], [atoms[value]], name_p, {"name": STEADY}, core.no_effects
        )
        for value in steady
    ]
    for op in ancestors(again, read.keys() - again):
        inputs = [atoms.get(v) or core.Literal(v.known, v.aval) for v in op.inputs]
        outputs = [atoms.setdefault(v, core.Var(v.aval)) for v in op.outputs]
        eqns.append(op.eqn.replace(invars=inputs, outvars=outputs))
    return edited(body, invars=invars, eqns=eqns + opened(body).eqns)


def _trim(jaxpr: Any, given: Sequence[Source]) -> tuple[Any, list[Source]]:
    """Takes the sources of a jaxpr's arguments. Returns it trimmed, with those of its results."""
    sources = dict(zip(opened(jaxpr).invars, given, strict=False))

    def look_up(atoms: Sequence[Any]) -> list[Source]:
        return [None if isinstance(atom, core.Literal) else sources.get(atom) for atom in atoms]

    def visit(eqn: Any) -> Any:
        known = look_up(eqn.invars)
        if eqn.primitive.name == "jit":  # A jitted function's two passes are separate calls.
            body, found = _trim(eqn.params["jaxpr"], known)
            sources.update(zip(eqn.outvars, found, strict=True))
            return with_bodies(eqn, lambda _: body)
        eqn = with_bodies(eqn, trimmed)
        if eqn.primitive is scan_p:
            eqn = with_bodies(eqn, functools.partial(_reading_less, scan=eqn, sources=known))
            sources.update({v: new for v, new in _sources(eqn).items() if not sources.get(v)})
        return eqn

    eqns = list(map(visit, opened(jaxpr).eqns))
    return edited(jaxpr, eqns=eqns), look_up(opened(jaxpr).outvars)


def trimmed(jaxpr: Any) -> Any:
    return _trim(jaxpr, ())[0]
