"""The primitive that stands for a scan until it is lowered, and its rules.

It has the parameters of JAX's scan. Each transformation is that of the scan, whose resulting scans
are marked again. So JAX derives every derivative, by the step's own rules, and the analysis sees
only what will really run.
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array
from jax.extend import core
from jax.extend.core.primitives import scan_p
from jax.interpreters import ad, batching, mlir, partial_eval
from jax.sharding import AbstractMesh

from jax_haste._compiler.graph import Mark, Unfusable
from jax_haste._compiler.jaxprs import edited, opened, with_bodies
from jax_haste._compiler.plan import plan_of
from jax_haste._compiler.residuals import trimmed
from jax_haste._runtime.late import inline
from jax_haste._runtime.sharding import device_count

loop_p = core.Primitive("haste_loop")
loop_p.multiple_results = True


def marked(eqn: Any, mark: Mark) -> Any:
    return eqn.replace(primitive=loop_p, params={**eqn.params, "mark": mark})


def unmarked(eqn: Any) -> Any:
    params = {name: value for name, value in eqn.params.items() if name != "mark"}
    return eqn.replace(primitive=scan_p, params=params)


def replace_scans(jaxpr: Any, replace: Callable[[Any], Any], nested: bool) -> Any:
    """Replaces the scans' equations at any depth, but those in scans only with `nested`."""

    def visit(eqn: Any) -> Any:
        is_scan = eqn.primitive in (scan_p, loop_p)
        if nested or not is_scan:
            eqn = with_bodies(eqn, lambda body: replace_scans(body, replace, nested))
        return replace(eqn) if is_scan else eqn

    return edited(jaxpr, eqns=list(map(visit, opened(jaxpr).eqns)))


def _call_marked(function: Callable[..., Any], mark: Mark, *arguments: Any) -> Any:
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    jaxpr = replace_scans(trimmed(jaxpr), lambda eqn: marked(eqn, mark), nested=False)
    results = core.jaxpr_as_fun(jaxpr)(*jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _scan_of(operands: Sequence[Any], params: Any) -> Callable[[dict[int, Array]], list[Array]]:
    """The scan as a function of some of its operands, by their positions."""
    return lambda some: scan_p.bind(*(some.get(i, v) for i, v in enumerate(operands)), **params)


def _jvp(
    operands: Sequence[Array], tangents: Sequence[Any], mark: Mark, **params: Any
) -> tuple[Any, Any]:
    """The tangents get a loop of their own, which is linear and so can be transposed."""
    moving = {i: each for i, each in enumerate(tangents) if not isinstance(each, ad.Zero)}

    def linearized(operands: Sequence[Array], moving: dict[int, Any]) -> Any:
        results, linear = jax.linearize(
            _scan_of(operands, params), {i: operands[i] for i in moving}
        )
        return results, linear(moving)

    results, moved = _call_marked(linearized, mark, operands, moving)
    return results, [
        ad.Zero(jax.typeof(result).to_tangent_aval()) if each.dtype == jax.dtypes.float0 else each
        for result, each in zip(results, moved, strict=True)
    ]


def _transpose(cotangents: Sequence[Any], *operands: Any, mark: Mark, **params: Any) -> list[Any]:
    linear = {i: each.aval for i, each in enumerate(operands) if ad.is_undefined_primal(each)}
    fixed = [None if i in linear else each for i, each in enumerate(operands)]
    given = {i: each for i, each in enumerate(cotangents) if not isinstance(each, ad.Zero)}

    def transposed(fixed: Sequence[Any], given: dict[int, Array]) -> dict[int, Array]:
        def used(some: dict[int, Array]) -> dict[int, Array]:
            results = _scan_of(fixed, params)(some)
            return {i: results[i] for i in given}

        return jax.linear_transpose(used, linear)(given)[0]

    found = _call_marked(transposed, mark, fixed, given)
    return [found.get(i) for i in range(len(operands))]


def _batch(
    operands: Sequence[Array], dims: Sequence[Any], mark: Mark, **params: Any
) -> tuple[list[Array], list[int]]:
    scan = jax.vmap(functools.partial(scan_p.bind, **params), tuple(dims))
    results = _call_marked(scan, mark, *operands)
    return results, [0] * len(results)


def _remove_unused(*arguments: Any) -> tuple[list[bool], Any]:
    """Versions of JAX differ in the masks that come before the equation."""
    *masks, eqn = arguments
    rule: Any = partial_eval.dce_rules[scan_p]
    needed, smaller = rule(*masks, unmarked(eqn))
    return needed, smaller and marked(smaller, eqn.params["mark"])


def _mesh_of(ctx: Any) -> AbstractMesh | None:
    """The mesh over which a loop's arrays may be split. Raises Unfusable if kernels cannot be."""
    meshes = (aval.sharding.mesh for aval in ctx.avals_in)
    mesh = next((mesh for mesh in meshes if mesh.auto_axes or mesh.explicit_axes), None)
    if mesh is None and device_count(ctx) > 1:
        raise Unfusable("it runs on several devices, but has no mesh. Call jax.set_mesh first")
    return mesh if device_count(ctx) > 1 or (mesh and mesh.explicit_axes) else None


def _lower(platform: str, ctx: Any, *values: Any, mark: Mark, **params: Any) -> Any:
    def fused(*operands: Array) -> list[Array]:
        plan = plan_of(ctx.avals_in, ctx.avals_out, params)
        if mark.implementation == "xla":
            return plan.run(platform, mark, None, *operands)
        if ctx.module_context.lowering_parameters.for_export:
            raise Unfusable(
                "it is being exported, and another process would lack its kernel. "
                'Export it with implementation="xla"'
            )
        mesh = _mesh_of(ctx)
        with jax.sharding.use_abstract_mesh(mesh or jax.sharding.get_abstract_mesh()):
            return plan.run(platform, mark, mesh, *operands)

    def run(*operands: Array) -> list[Array]:
        try:
            return fused(*operands)
        except Unfusable as error:
            report(stays(mark.place, error), mark.implementation)
            return scan_p.bind(*operands, **params)

    return inline(run, ctx, values)


def stays(place: str, error: Unfusable) -> str:
    return f"The loop at {place} stays a scan, because {error}."


def report(message: str, implementation: str | None) -> None:
    if implementation == "native":
        raise ValueError(f'implementation="native" cannot be used. {message}') from None
    warnings.warn(f"jax_haste: {message}", stacklevel=4)


_compiled = functools.partial(jax.jit, static_argnames="params")(
    lambda *operands, params: loop_p.bind(*operands, **dict(params))
)


@loop_p.def_impl
def _run_eagerly(*operands: Array, **params: Any) -> Any:
    with jax.disable_jit(False):
        return _compiled(*operands, params=tuple(params.items()))


loop_p.def_effectful_abstract_eval(
    lambda *avals, mark, **params: scan_p.abstract_eval(*avals, **params)
)
ad.primitive_jvps[loop_p] = _jvp
ad.primitive_transposes[loop_p] = _transpose
batching.primitive_batchers[loop_p] = _batch
partial_eval.dce_rules[loop_p] = _remove_unused
mlir.register_lowering(loop_p, functools.partial(_lower, "other"))
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(loop_p, functools.partial(_lower, _platform), platform=_platform)
