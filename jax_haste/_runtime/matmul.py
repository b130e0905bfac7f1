"""The matmuls around the custom call, in the forms that XLA runs fastest.

They take `rows` [..., M], `weights` [M, N], and the gradient of their product [..., N].
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jax_haste._cells.parameters import real_of
from jax_haste._runtime.late import Gpu, late
from jax_haste._runtime.sharding import spec_of

_VECTOR_BYTES = 16
_LAUNCH_BYTES = 1 << 21  # a GPU writes and reads about as many in the time of a launch
_TILE, _FULL_GPU = 128, 128  # the side of a matmul's tile, and about how many run at once
# The multiplications from which a copy of an operand pays.
_WORTH_PADDING, _WORTH_TRANSPOSING = 1 << 27, 1 << 30


def _count(rows: Array) -> int:
    return math.prod(rows.shape[:-1])


def _work(gpu: Gpu | None, rows: Array, weights: Array) -> int:
    """The number of multiplications, if they are a GPU's."""
    return gpu.members * _count(rows) * weights.size if gpu else 0


def _padded(work: int, values: Array, axes: int = 1) -> Array:
    """Fills the last axes up to whole vectors. Without that, a matmul can take thrice as long."""
    if work < _WORTH_PADDING:
        return values
    ends = [(0, -size % (_VECTOR_BYTES // values.dtype.itemsize)) for size in values.shape[-axes:]]
    return jnp.pad(values, [(0, 0)] * (values.ndim - axes) + ends)


def _wants_transposing(work: int, operand: Array, uses: int) -> bool:
    """Hopper multiplies float32 faster if an operand has the terms of each sum side by side.

    The copy pays if each of its values has many `uses`, and its new rows are whole vectors.
    """
    return (
        work >= _WORTH_TRANSPOSING
        and operand.dtype == jnp.float32
        and uses > 2048
        and _count(operand) * operand.dtype.itemsize % _VECTOR_BYTES == 0
    )


def _transposed_in_memory(matrix: Array) -> Array:
    """A flat array has only one layout, so XLA cannot undo this."""
    return jax.lax.optimization_barrier(matrix.T.ravel()).reshape(matrix.shape[::-1]).T


def _parts(gpu: Gpu, rows: Array, of_product: Array) -> int:
    """Into how many equal parts to split the sum over the rows, so that it fills the GPU.

    XLA splits it too, but by a power of two, and copies both operands if it must pad them for that.
    """
    count, m, n, element = _count(rows), rows.shape[-1], of_product.shape[-1], rows.dtype.itemsize
    tiles = gpu.members * max(m / _TILE, 1) * max(n / _TILE, 1)
    wanted = min(_FULL_GPU * _TILE**2 / (gpu.members * m * n), math.sqrt(count / tiles) / 4)
    most_of_xla = 2 ** math.ceil(math.log2(2 * wanted))
    if wanted < 1.2 or count * element % (most_of_xla * _VECTOR_BYTES) == 0:
        return 1
    # The parts' sums may cost as much as those copies would.
    copies = count * (m + n) * element + 2 * _LAUNCH_BYTES // gpu.members
    most = min(copies // (m * n * real_of(rows.dtype).itemsize), int(32 * wanted))
    return next((parts for parts in range(math.ceil(wanted), most + 1) if count % parts == 0), 1)


@late
def product(rows: Array, weights: Array, precision: Any, gpu: Gpu | None) -> Array:
    work, n = _work(gpu, rows, weights), weights.shape[1]
    rows, weights = _padded(work, rows), _padded(work, weights, 2)
    if _wants_transposing(work, weights, _count(rows)):
        weights = _transposed_in_memory(weights)
    return jnp.matmul(rows, weights, precision=precision)[..., :n]


def _times_transpose(of_product: Array, weights: Array, precision: Any) -> Array:
    return jnp.einsum("...n,mn->...m", of_product, weights, precision=precision)


@late
def rows_gradient(of_product: Array, weights: Array, precision: Any, gpu: Gpu | None) -> Array:
    work, m = _work(gpu, of_product, weights), weights.shape[0]
    of_product, weights = _padded(work, of_product), _padded(work, weights, 2)
    return _times_transpose(of_product, weights, precision)[..., :m]


@late
def weights_gradient(
    rows: Array, weights: Array, of_product: Array, precision: Any, gpu: Gpu | None
) -> Array:
    """Of `weights`, it needs only the type."""
    work, (m, n) = _work(gpu, rows, weights), weights.shape
    rows, of_product = _padded(work, rows), _padded(work, of_product)
    # Merging a sharded batch axis with time would gather it.
    if gpu and work and gpu.whole and not any(spec_of(jax.typeof(rows))):
        parts = _parts(gpu, rows, of_product)
        if parts == 1 and _wants_transposing(work, rows, n):
            rows = _transposed_in_memory(rows.reshape(-1, rows.shape[-1]))
        split = (v.reshape(parts, -1, v.shape[-1]) for v in (rows, of_product))
        sum_type = real_of(rows.dtype) if parts > 1 else rows.dtype
        sums = jnp.einsum(
            "pkm,pkn->pmn", *split, precision=precision, preferred_element_type=sum_type
        )
        return sums.sum(0)[:m, :n].astype(weights.dtype)
    # JAX's own rule has XLA transpose `of_product` on a CPU. This one, the narrower rows.
    back = functools.partial(_times_transpose, of_product, precision=precision)
    return jax.linear_transpose(back, _padded(work, weights, 2))(rows)[0][:m, :n]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def matmul(rows: Array, weights: Array, precision: Any) -> Array:
    return product(rows, weights, precision=precision)


def _gradients(precision: Any, kept: tuple[Array, Array], of_product: Array) -> tuple[Array, Array]:
    return (
        rows_gradient(of_product, kept[1], precision=precision),
        weights_gradient(*kept, of_product, precision=precision),
    )


matmul.defvjp(lambda *inputs: (matmul.fun(*inputs), inputs[:2]), _gradients)
