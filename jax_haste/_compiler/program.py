"""A step program: what a kernel does for one sequence at one step.

Its nodes are planes of H units, or single numbers. It may multiply some planes by R, once.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_haste._cells.parameters import real_of
from jax_haste._compiler.graph import Value

# What an axis of an array is, if it is not the batch axis of some number from 0 up.
UNITS = -1  # whole planes, one after another
PLAIN = -2  # an axis along which each index has nodes of its own
# With block-diagonal weights, H is the size of one head, and the heads are batch axis 0. This axis
# has both: like UNITS, but with a plane for each head in place of each plane.
HEADS = -3


@dataclass(frozen=True, eq=False)
class Node:
    """`kind` names an elementwise function in expressions.py, or one of these, with a `detail`:

    state, input: which carry or input it is, and which of its nodes
    constant: the number
    product: a Block for each argument. It is the sum of their products.
    sum: nothing. It adds up the units of its argument.
    """

    kind: str
    arguments: tuple["Node", ...]
    detail: Any
    per_unit: bool
    after_product: bool


class Planes(NamedTuple):
    """An array as nodes. `nodes` has its axes, with one entry for a whole batch axis or plane."""

    axes: tuple[int, ...]
    nodes: np.ndarray

    @property
    def per_unit(self) -> bool:
        return UNITS in self.axes or HEADS in self.axes

    @property
    def batch_axes(self) -> set[int]:
        return {max(axis, 0) for axis in self.axes if axis >= 0 or axis == HEADS}

    @property
    def per_sequence(self) -> bool:
        return bool(self.batch_axes)

    def transposed(self, order: Any) -> "Planes":
        return Planes(tuple(self.axes[i] for i in order), self.nodes.transpose(order))


def factors(axis: int, count: int, hidden: int, batch: Sequence[int]) -> list[tuple[int, int]]:
    """An axis with `count` nodes, as the kinds and sizes of the axes that are merged in it."""
    if axis >= 0:
        return [(axis, batch[axis])]
    heads = [(0, batch[0])] if axis == HEADS else []
    return [(PLAIN, count), *heads, (UNITS, hidden)] if axis != PLAIN else [(PLAIN, count)]


def extent(axis: int, count: int, hidden: int, batch: Sequence[int]) -> int:
    """The size of an axis with `count` nodes."""
    return math.prod(size for _, size in factors(axis, count, hidden, batch))


class Block(NamedTuple):
    """One H x H block of a matrix of weights."""

    weights: Value
    order: tuple[int, ...]  # transposes them to batch axes, rows and columns
    shape: tuple[int, ...]  # reshapes those to [*batch, planes, H, planes, H], with 1 if shared
    row: int
    column: int


class Operands(NamedTuple):
    """What a kernel reads. The lists hold the results of `Program.shaped`."""

    recurrent: Any  # see Program.recurrent
    initial: list[Any]
    inputs: list[Any]


class Program(NamedTuple):
    hidden: int
    batch: tuple[int, ...]
    dtype: np.dtype
    exact: bool  # whether a product asks for true float32
    states: list[Planes]
    nexts: list[Planes]
    inputs: list[tuple[Value, Planes]]
    outputs: list[Planes]
    nodes: list[Node]  # each after its arguments

    @property
    def real(self) -> np.dtype:
        """What it computes in."""
        return real_of(self.dtype)

    @property
    def groups(self) -> int:
        return math.prod(self.batch[axis] for axis in self.group_axes)

    @property
    def sequences(self) -> int:
        return math.prod(self.batch)

    @property
    def products(self) -> list[Node]:
        return [node for node in self.nodes if node.kind == "product"]

    @property
    def operands(self) -> list[Node]:
        return list(dict.fromkeys(n for product in self.products for n in product.arguments))

    @property
    def weights(self) -> list[Value]:
        return list(dict.fromkeys(b.weights for product in self.products for b in product.detail))

    @property
    def group_axes(self) -> list[int]:
        """The batch axes along which R differs."""
        shapes = [block.shape for product in self.products for block in product.detail]
        return [axis for axis in range(len(self.batch)) if any(s[axis] > 1 for s in shapes)]

    @property
    def summary(self) -> str:
        states = sum(planes.nodes.size for planes in self.states)
        sizes = f"{self.dtype}, N={self.sequences}, H={self.hidden}, states={states}"
        rows, columns = (len(nodes) * self.hidden for nodes in (self.operands, self.products))
        return f"{sizes}, " + (f"R of {rows} x {columns}" if rows else "no product")

    def needed_for(self, roots: list[Node]) -> list[Node]:
        needed = set(roots)
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(node.arguments)
        return [node for node in self.nodes if node in needed]

    def size_of(self, planes: Planes) -> int:
        """The numbers that one sequence has of an array."""
        return planes.nodes.size * (self.hidden if planes.per_unit else 1)

    def shape_of(self, planes: Planes) -> list[int]:
        pairs = zip(planes.axes, planes.nodes.shape, strict=True)
        return [extent(axis, count, self.hidden, self.batch) for axis, count in pairs]

    def shaped(self, planes: Planes, array: Array) -> Array:
        """An array with the axes of `planes`, after one of steps or of size 1."""
        return array.astype(self.real).reshape(-1, *self.shape_of(planes))

    def _memory_order(self, planes: Planes) -> tuple[list[int], list[int]]:
        """An array's shape with an axis for the units, and the order of those axes in a buffer.

        The array has a leading axis of steps. In a buffer, groups come first and units last.
        """
        labels, shape = [PLAIN], [-1]
        for axis, count in zip(planes.axes, planes.nodes.shape, strict=True):
            for label, size in factors(axis, count, self.hidden, self.batch):
                labels.append(label)
                shape.append(size)
        ranks = [*dict.fromkeys([*self.group_axes, *range(len(self.batch))]), PLAIN, UNITS]
        return shape, [0, *sorted(range(1, len(labels)), key=lambda i: ranks.index(labels[i]))]

    def to_buffer(self, planes: Planes, array: Array) -> Array:
        """Returns [steps or 1, sequences or 1, size]."""
        shape, order = self._memory_order(planes)
        array = array.reshape(shape).transpose(order)
        steps, size = len(array), self.size_of(planes)
        if planes.per_sequence:
            axes = list(dict.fromkeys([*self.group_axes, *range(len(self.batch))]))
            array = array.reshape(
                steps, *(self.batch[a] if a in planes.batch_axes else 1 for a in axes), size
            )
            array = jnp.broadcast_to(array, (steps, *(self.batch[a] for a in axes), size))
        return array.reshape(steps, -1, size)

    def from_buffer(self, planes: Planes, buffer: Array) -> Array:
        shape, order = self._memory_order(planes)
        array = buffer.reshape([shape[i] for i in order]).transpose(np.argsort(order).tolist())
        return array.reshape(len(buffer), *self.shape_of(planes))

    def recurrent(self, arrays: Mapping[Value, Array]) -> Array:
        """R as [*batch, operands * H, products * H], with 1 for each batch axis that shares it."""
        groups = [size if axis in self.group_axes else 1 for axis, size in enumerate(self.batch)]

        def square(block: Block) -> Array:
            weights = jnp.transpose(arrays[block.weights], block.order).reshape(block.shape)
            weights = weights[..., block.row, :, block.column, :].astype(self.real)
            return jnp.broadcast_to(weights, (*groups, self.hidden, self.hidden))

        def between(operand: Node, product: Node) -> Array:
            pairs = zip(product.arguments, product.detail, strict=True)
            first, *others = (square(block) for node, block in pairs if node is operand)
            return sum(others, first)

        if not self.products:
            return jnp.zeros(0, self.real)
        return jnp.block([[between(o, p) for p in self.products] for o in self.operands])

    def padded(self, recurrent: Array, width: int) -> Array:
        """R as [groups, operands * width, products * width]."""
        if not self.products:
            return recurrent
        rows, columns, more = len(self.operands), len(self.products), (0, width - self.hidden)
        blocks = recurrent.reshape(self.groups, rows, self.hidden, columns, self.hidden)
        blocks = jnp.pad(blocks, [(0, 0), (0, 0), more, (0, 0), more])
        return blocks.reshape(self.groups, rows * width, columns * width)
