"""The JAX primitive that runs one pass, and its rules."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

from jax_haste._cells.parameters import real_of
from jax_haste._runtime.buffers import Axes, Buffers, Pass, axes_of
from jax_haste._runtime.late import transposed
from jax_haste._runtime.lowering import Batch, lower
from jax_haste._runtime.portable import run_portable
from jax_haste._runtime.sharding import spec_of, vary_together

recurrence_p = Primitive("haste_recurrence")
recurrence_p.multiple_results = True


def require_known(what: str, size: Any) -> None:
    """Refuses a symbolic size on which the kernels' workspace depends."""
    if jax.export.is_symbolic_dim(size):
        raise ValueError(
            f"{what} is the symbolic '{size}', but the native implementation must know it. "
            'Export with a fixed size there, or pass implementation="xla".'
        )


def run_pass(call: Pass, buffers: Buffers) -> Buffers:
    results = recurrence_p.bind(
        *vary_together(list(buffers.values())), call=call, names=(*buffers,)
    )
    return dict(zip(call.results(), results, strict=True))


_compiled = jax.jit(recurrence_p.bind, static_argnames=("call", "names"))


@recurrence_p.def_impl
def _run_eagerly(*values: Array, **params: Any) -> Any:
    with jax.disable_jit(False):
        return _compiled(*values, **params)


@recurrence_p.def_abstract_eval
def _result_types(*avals: Any, call: Pass, names: tuple[str, ...]) -> list[Any]:
    batch = Batch(dict(zip(names, avals, strict=True)))
    for axis in batch.own:
        require_known("the size of a vmapped axis of the parameters", batch.shape[axis])
    batch.problem(call)  # refuses sizes beyond the limits
    like, types = batch.like, []
    for name, (features, real) in call.results().items():
        rest = (batch.steps, features) if axes_of(name) is Axes.STEP else (features,)
        spec = PartitionSpec(*spec_of(like)[: batch.rank], *[None] * len(rest))
        types.append(
            like.update(
                shape=(*batch.shape, *rest),
                dtype=real_of(like.dtype) if real else like.dtype,
                sharding=like.sharding.update(spec=spec),
                weak_type=False,
            )
        )
    return types


def _batch(
    axis: Any, values: Sequence[Array], dims: Sequence[Any], call: Pass, names: tuple[str, ...]
) -> tuple[list[Array], list[int | None]]:
    """vmap adds a batch axis in front. If it maps any weights, its members become groups."""
    if all(dim is None for dim in dims):
        return recurrence_p.bind(*values, call=call, names=names), [None] * len(call.results())
    is_group = [axes_of(name) is Axes.GROUP for name in names]
    shared = all(dim is None for dim, group in zip(dims, is_group, strict=True) if group)

    def in_front(value: Array, dim: int | None, group: bool) -> Array:
        if dim is not None:
            return jnp.moveaxis(value, dim, 0)
        if group and shared:
            return value[None]
        return batching.broadcast(value, axis.size, 0, axis.explicit_mesh_axis)

    results = run_pass(call, dict(zip(names, map(in_front, values, dims, is_group), strict=True)))
    return list(results.values()), [0] * len(results)


def _jvp(values: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
    """Only higher derivatives come here: first ones use the backward pass."""
    moving = {i: tangent for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)}

    def portable(moved: dict[int, Array]) -> list[Array]:
        return run_portable(*(moved.get(i, value) for i, value in enumerate(values)), **params)

    _, results = jax.jvp(portable, ({i: values[i] for i in moving},), (moving,))
    return recurrence_p.bind(*values, **params), results


def _transpose(cotangents: Sequence[Any], *values: Any, **params: Any) -> Any:
    """The backward pass is linear in its cotangents."""
    return transposed(functools.partial(run_portable, **params), cotangents, values)


batching.fancy_primitive_batchers[recurrence_p] = _batch
ad.primitive_jvps[recurrence_p] = _jvp
ad.primitive_transposes[recurrence_p] = _transpose
mlir.register_lowering(recurrence_p, functools.partial(lower, "other"))
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(recurrence_p, functools.partial(lower, _platform), platform=_platform)
