"""Lets a function choose its form when it is lowered, which is when its device is known."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jax_haste._runtime.sharding import device_count


class Gpu(NamedTuple):
    """What a function learns if it is lowered for an NVIDIA GPU, and all its sizes are known."""

    members: int  # of all vmaps around it
    whole: bool  # its arrays are not split over devices


def inline(function: Callable[..., list[Array]], ctx: Any, values: Sequence[Any]) -> Any:
    """Lowers a primitive to a JAX function. 64 bits stay, though x64 may be off by now."""
    dtypes = {str(aval.dtype) for aval in (*ctx.avals_in, *ctx.avals_out)}
    with (
        jax.enable_x64()
        if dtypes & {"float64", "int64", "uint64", "complex128"}
        else contextlib.nullcontext()
    ):
        return mlir.lower_fun(function, multiple_results=True)(ctx, *values)


def transposed(
    function: Callable[..., list[Array]], cotangents: Sequence[Any], values: Sequence[Any]
) -> list[Array | None]:
    """The transpose rule of a primitive that computes `function`, and is linear where it is used.

    The derivative of a linear function is the same everywhere, so this takes it at zero.
    """
    linear = [i for i, value in enumerate(values) if ad.is_undefined_primal(value)]
    zeros = {i: ad.instantiate_zeros(ad.Zero(values[i].aval)) for i in linear}
    _, pullback = jax.vjp(lambda some: function(*map(some.get, itertools.count(), values)), zeros)
    (found,) = pullback(list(map(ad.instantiate_zeros, cotangents)))
    return [found.get(i) for i in range(len(values))]


def late(function: Callable[..., Array]) -> Callable[..., Array]:
    """`function` takes arrays and static keywords. Its keyword `gpu` may change only rounding."""
    primitive = Primitive(f"haste_{function.__name__}")

    def form(vmaps: tuple[Any, ...], gpu: Gpu | None = None, **options: Any) -> Any:
        plain = functools.partial(function, gpu=gpu, **options)
        return functools.reduce(jax.vmap, vmaps, plain)

    def batch(values: Sequence[Array], dims: Any, vmaps: tuple[Any, ...], **options: Any) -> Any:
        return primitive.bind(*values, vmaps=(*vmaps, tuple(dims)), **options), 0

    def jvp(values: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
        return jax.jvp(form(**params), tuple(values), tuple(map(ad.instantiate_zeros, tangents)))

    def transpose(cotangent: Any, *values: Any, **params: Any) -> Any:
        return transposed(lambda *arrays: [form(**params)(*arrays)], [cotangent], values)

    def lower(on_gpu: bool, ctx: Any, *values: Any, **params: Any) -> Any:
        if on_gpu and all(isinstance(size, int) for aval in ctx.avals_in for size in aval.shape):
            members = math.prod(ctx.avals_out[0].shape[: len(params["vmaps"])])
            params["gpu"] = Gpu(members, device_count(ctx) == 1)
        return inline(lambda *arrays: [form(**params)(*arrays)], ctx, values)

    primitive.def_impl(lambda *values, **params: form(**params)(*values))
    primitive.def_abstract_eval(
        lambda *avals, **params: jax.make_jaxpr(form(**params))(*avals).out_avals[0]
    )
    batching.primitive_batchers[primitive] = batch
    ad.primitive_jvps[primitive] = jvp
    ad.primitive_transposes[primitive] = transpose
    mlir.register_lowering(primitive, functools.partial(lower, False))
    mlir.register_lowering(primitive, functools.partial(lower, True), platform="cuda")
    return functools.wraps(function)(functools.partial(primitive.bind, vmaps=()))
