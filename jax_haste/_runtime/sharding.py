"""How arrays are sharded, and making a layer's inputs agree on that."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import mlir
from jax.sharding import NamedSharding, PartitionSpec


def spec_of(aval: Any) -> tuple[Any, ...]:
    """The mesh axes of each array axis."""
    spec = tuple(aval.sharding.spec)
    return spec + (None,) * (aval.ndim - len(spec))


def device_count(ctx: Any) -> int:
    """Over how many devices XLA may partition what a lowering rule emits."""
    context = ctx.module_context.axis_context
    if isinstance(context, mlir.ShardingContext):
        return context.num_devices
    return math.prod(n for axis, n in context.mesh.shape.items() if axis not in context.manual_axes)


def _varying(aval: Any) -> frozenset[Any]:
    return aval.manual_axis_type.varying


def vary_like(array: Any, *avals: Any) -> Any:
    """Under shard_map, marks an array as varying over every axis that one of the types does."""
    missing = frozenset().union(*map(_varying, avals)) - _varying(jax.typeof(array))
    return jax.lax.pcast(array, tuple(missing), to="varying") if missing else array


def vary_together[Tree](tree: Tree) -> Tree:
    """Under shard_map, marks all arrays as varying over every axis that one varies over.

    The transpose of this is the sum of the gradients of replicated weights.
    """
    avals = list(map(jax.typeof, jax.tree.leaves(tree)))
    return jax.tree.map(lambda leaf: vary_like(leaf, *avals), tree)


class BatchSharding:
    """On an explicit mesh, shards arrays over the batch as x is, and over nothing else."""

    def __init__(self, x: Any, time_axis: int, others: Any):
        meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves((x, others)))
        self._mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
        spec = spec_of(jax.typeof(x))
        self._batch = spec[:time_axis] + spec[time_axis + 1 : -1]

    def _reshard[Tree](self, tree: Tree, *spec: Any) -> Tree:
        if self._mesh is None:
            return tree
        return jax.sharding.reshard(tree, NamedSharding(self._mesh, PartitionSpec(*spec)))

    def on_mesh[Tree](self, tree: Tree) -> Tree:
        """Gives the mesh to arrays that were made without it, such as before `jax.set_mesh`.

        The transpose of a reshard or a cast would send their gradients back to the empty mesh,
        which cannot hold the sharded axis of a vmap. That of a product does not, and XLA removes
        a product with one.
        """

        def moved(leaf: Any) -> Any:
            if not jax.typeof(leaf).sharding.mesh.empty:
                return leaf
            return leaf * self.replicated(jnp.ones((), leaf.dtype))

        return tree if self._mesh is None else jax.tree.map(moved, tree)

    def replicated[Tree](self, tree: Tree) -> Tree:
        return self._reshard(tree)

    def batched[Tree](self, tree: Tree, time_major: bool = False) -> Tree:
        return self._reshard(tree, *[None] * time_major, *self._batch)
