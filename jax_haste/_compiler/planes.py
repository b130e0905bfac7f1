"""Turns a stage's operations into nodes, by following each axis of each array through them."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jax_haste._compiler.expressions import ELEMENTWISE
from jax_haste._compiler.graph import (
    Op,
    Unfusable,
    Value,
    ancestors,
    free_axes,
    is_cheap,
    weight_side,
)
from jax_haste._compiler.program import HEADS, PLAIN, UNITS, Block, Node, Planes, extent, factors
from jax_haste._compiler.stages import ADDITIONS

MAX_PLANES = 16  # in one array
DTYPES = ("bool", "bfloat16", "float16", "float32", "float64")
_MIXES_SEQUENCES = "mixes the sequences of the batch"
_MIXES_UNITS = "moves values between units"


def _grid(shape: Sequence[int], nodes: Any) -> np.ndarray:
    return np.fromiter(nodes, object, math.prod(shape)).reshape(shape)


def _unbroadcast(value: Value, ndim: int) -> tuple[Value, list[int]]:
    """What a value is a broadcast of, and the shape of that with axes of 1 in place."""
    places = list(range(value.aval.ndim))
    while value.op is not None and value.op.name == "broadcast_in_dim":
        kept = list(value.op.params["broadcast_dimensions"])
        # An earlier stage hands over only the values that others read, and not their sources.
        if kept != sorted(kept) or value.carries:
            break
        value, places = value.op.inputs[0], [places[axis] for axis in kept]
    sizes = dict(zip(places, value.shape, strict=True))
    return value, [sizes.get(axis, 1) for axis in range(ndim)]


class Builder:
    """Has a method `_name` for each primitive that is more than elementwise."""

    def __init__(self, hidden: int, batch: tuple[int, ...], has_heads: bool, given: list[Value]):
        """`given` are the values that the stage takes from outside."""
        self.hidden, self.batch, self.has_heads = hidden, batch, has_heads
        # The kernel computes these from its other inputs, which is quicker than reading them.
        cheap = [value for value in given if value.timed and is_cheap(value, given)]
        self.recomputed = set(ancestors(cheap, {*given} - {*cheap}))
        self.planes: dict[Value, Planes] = {}
        self.inputs: dict[tuple[Value, tuple[int, ...]], Planes] = {}
        self.nodes: dict[Any, Node] = {}

    def node(self, kind: str, *arguments: Node, detail: Any = None, per_unit: bool = False) -> Node:
        """Equal nodes are the same object."""
        per_unit |= kind != "sum" and any(each.per_unit for each in arguments)
        after = kind == "product" or any(each.after_product for each in arguments)
        key = (kind, arguments, detail.hex() if kind == "constant" else detail)
        return self.nodes.setdefault(key, Node(kind, arguments, detail, per_unit, after))

    def counts(self, axes: Sequence[int], shape: Sequence[int]) -> list[int]:
        """How many nodes an array has along each axis."""
        counts = []
        for axis, size in zip(axes, shape, strict=True):
            count, rest = divmod(size, extent(axis, 1, self.hidden, self.batch))
            if rest and axis < 0:
                raise Unfusable(_MIXES_UNITS)
            counts.append(count if axis < 0 else 1)
        if math.prod(counts) > MAX_PLANES:
            raise Unfusable(f"has more than {MAX_PLANES} values for each unit")
        return counts

    def leaves(self, kind: str, index: int, axes: Sequence[int], shape: Sequence[int]) -> Planes:
        counts, per_unit = self.counts(axes, shape), bool({UNITS, HEADS} & {*axes})
        nodes = (self.node(kind, detail=(index, i), per_unit=per_unit) for i in itertools.count())
        return Planes(tuple(axes), _grid(counts, nodes))

    def nodes_of(self, value: Value, axes: Sequence[int], shape: Sequence[int]) -> np.ndarray:
        """Broadcasts a value to an array with these axes. One from outside becomes an input."""
        counts = self.counts(axes, shape)
        if value in self.planes:
            return np.broadcast_to(self.planes[value].nodes, counts)
        if (op := value.op) and op in self.recomputed:
            operands = [self.nodes_of(each, axes, shape) for each in op.inputs]
            return operands[0] if op.name == "pvary" else self.combined(op, operands)
        value, shape = _unbroadcast(value, len(axes))
        if value.known is not None and not value.shape:
            return np.full(counts, self.node("constant", detail=float(value.known)), object)
        axes = tuple(PLAIN if size == 1 else axis for axis, size in zip(axes, shape, strict=True))
        key = (value, (*axes, *shape))
        if key not in self.inputs:
            self.inputs[key] = self.leaves("input", len(self.inputs), axes, shape)
        return np.broadcast_to(self.inputs[key].nodes, counts)

    def completed(self, known: dict[int, int], shape: Sequence[int]) -> list[int]:
        """The axes of an array. Of those that a broadcast adds, the last that can holds units."""
        for i, size in reversed(list(enumerate(shape))):
            fits = size % self.hidden == 0 and not {UNITS, HEADS} & {*known.values()}
            known.setdefault(i, UNITS if fits else PLAIN)
        return [known[i] for i in range(len(shape))]

    def shared_axes(self, op: Op, shape: Sequence[int]) -> list[int]:
        """The axes of an array of this shape, on which the operands from the loop must agree."""
        known: dict[int, int] = {}
        for value in filter(self.planes.__contains__, op.inputs):
            for i, (axis, size) in enumerate(
                zip(self.planes[value].axes, value.shape, strict=True)
            ):
                if size > 1 and known.setdefault(i, axis) != axis:
                    raise Unfusable(_MIXES_SEQUENCES if max(axis, known[i]) >= 0 else _MIXES_UNITS)
        merged = (factors(axis, 1, self.hidden, self.batch) for axis in known.values())
        labels = [label for each in merged for label, _ in each if label != PLAIN]
        if len(labels) > len(set(labels)):
            raise Unfusable(_MIXES_UNITS)
        return self.completed(known, shape)

    def add(self, a: Node, b: Node) -> Node:
        """Gathers the products in a sum into one, which is kept as the last term."""
        products: list[Node] = []
        others: list[Node] = []
        for term in (a, b):
            ends_in_product = term.kind == "add" and term.arguments[1].kind == "product"
            for part in term.arguments if ends_in_product else (term,):
                (products if part.kind == "product" else others).append(part)
        if len(products) == 2:
            first, second = products
            operands, blocks = first.arguments + second.arguments, first.detail + second.detail
            products = [self.node("product", *operands, detail=blocks)]
        return functools.reduce(functools.partial(self.node, "add"), others + products)

    def apply(self, op: Op) -> None:
        try:
            rule = (
                self.elementwise
                if op.name in ELEMENTWISE or op.name in ADDITIONS
                else getattr(self, f"_{op.name}", None)
            )
            if rule is None:
                raise Unfusable("depends on the carry and feeds it, and has no kernel")
            for value in op.inputs + op.outputs:
                if value.aval.dtype.name not in DTYPES:
                    raise Unfusable(f"has {value.aval.dtype} on the way from one carry to the next")
            results = rule(op)
        except Unfusable as error:
            raise Unfusable(str(error), op) from None
        self.planes.update(
            zip(op.outputs, [results] if isinstance(results, Planes) else results, strict=True)
        )

    def combined(self, op: Op, operands: list[np.ndarray], combine: Any = None) -> np.ndarray:
        if combine is None:
            combine = self.add if op.name in ADDITIONS else functools.partial(self.node, op.name)
        return _grid(operands[0].shape, map(combine, *(operand.flat for operand in operands)))

    def elementwise(self, op: Op, combine: Any = None) -> Planes:
        shape = op.outputs[0].shape
        axes = self.shared_axes(op, shape)
        operands = [self.nodes_of(value, axes, shape) for value in op.inputs]
        return Planes(tuple(axes), self.combined(op, operands, combine))

    def _select_n(self, op: Op) -> Planes:
        return self.elementwise(
            op, lambda *nodes: self.node("where", nodes[0], nodes[-1], nodes[1])
        )

    def _round(self, op: Op) -> Planes:
        to_even = op.params["rounding_method"].name == "TO_NEAREST_EVEN"
        return self.elementwise(
            op, functools.partial(self.node, "round_to_even" if to_even else "round_away")
        )

    def _integer_pow(self, op: Op) -> Planes:
        def power(x: Node, n: int) -> Node:
            if n < 0:
                return self.node("div", power(x, 0), power(x, -n))
            if n < 2:
                return x if n else self.node("constant", detail=1.0)
            square = self.node("square", power(x, n // 2))
            return self.node("mul", square, x) if n % 2 else square

        return self.elementwise(op, lambda x: power(x, op.params["y"]))

    def _convert_element_type(self, op: Op) -> Planes:
        old, new = op.inputs[0].aval.dtype, op.outputs[0].aval.dtype
        if new == jnp.bool_:
            zero = self.node("constant", detail=0.0)
            return self.elementwise(op, lambda x: self.node("ne", x, zero))
        if old in (new, jnp.bool_) or new.itemsize > old.itemsize:
            return self.planes[op.inputs[0]]
        return self.elementwise(op, functools.partial(self.node, f"to_{new.name}"))

    def _reduce_precision(self, op: Op) -> Planes:
        """jax.checkpoint adds one that keeps every bit."""
        own = jnp.finfo(op.inputs[0].aval.dtype)
        if op.params["exponent_bits"] < own.nexp or op.params["mantissa_bits"] < own.nmant:
            raise Unfusable("rounds to a format that the kernels lack")
        return self.planes[op.inputs[0]]

    def _pvary(self, op: Op) -> list[Planes]:
        return [self.planes[value] for value in op.inputs]

    _reshard = _sharding_constraint = _pvary

    def _transpose(self, op: Op) -> Planes:
        return self.planes[op.inputs[0]].transposed(op.params["permutation"])

    def _broadcast_in_dim(self, op: Op) -> Planes:
        places, shape = op.params["broadcast_dimensions"], op.outputs[0].shape
        source = self.planes[op.inputs[0]]
        triples = zip(places, source.axes, op.inputs[0].shape, strict=True)
        axes = self.completed({place: axis for place, axis, size in triples if size > 1}, shape)
        nodes = np.expand_dims(
            source.nodes.transpose(np.argsort(places)), free_axes(len(shape), places)
        )
        return Planes(tuple(axes), np.broadcast_to(nodes, self.counts(axes, shape)))

    def _reshape(self, op: Op) -> Planes:
        source, shape = self.planes[op.inputs[0]], op.outputs[0].shape
        if op.name == "reshape" and op.params["dimensions"] is not None:
            source = source.transposed(op.params["dimensions"])
        axes = self.reshaped_axes(source.axes, source.nodes.shape, shape)
        return Planes(tuple(axes), source.nodes.reshape(self.counts(axes, shape)))

    def reshaped_axes(
        self, old: Sequence[int], counts: Sequence[int], shape: Sequence[int]
    ) -> list[int]:
        """An axis is found again by its stride and its size, which for units is at least H."""
        parts = [
            part
            for axis, count in zip(old, counts, strict=True)
            for part in factors(axis, count, self.hidden, self.batch)
        ]
        axes, stride = [PLAIN] * len(shape), 1
        for label, size in reversed(parts):
            places = [
                i
                for i, own in enumerate(shape)
                if math.prod(shape[i + 1 :]) == stride
                and (own % size == 0 if label == UNITS else own == size)
            ]
            if label == PLAIN:
                pass
            elif places:
                axes[places[0]] = label
            elif label == 0 and self.has_heads and self.ends_in_heads(axes, shape, stride):
                axes[axes.index(UNITS)] = HEADS
            else:
                raise Unfusable(_MIXES_UNITS if label == UNITS else "merges or splits a batch axis")
            stride *= size
        return axes

    def ends_in_heads(self, axes: list[int], shape: Sequence[int], stride: int) -> bool:
        """Whether heads with this stride lie just above the units, and within their axis."""
        if UNITS not in axes:
            return False
        i = axes.index(UNITS)
        adjacent = stride == self.hidden * math.prod(shape[i + 1 :])
        return adjacent and shape[i] % extent(HEADS, 1, self.hidden, self.batch) == 0

    _squeeze = _reshape

    def scaled(self, axis: int, offset: int) -> int:
        """An offset along an axis that an operation cuts or pads, in nodes."""
        if axis >= 0:
            raise Unfusable(_MIXES_SEQUENCES)
        return self.counts([axis], [offset])[0]

    def sliced(self, source: Value, cuts: dict[int, slice]) -> Planes:
        axes, nodes = self.planes[source]
        for i, cut in cuts.items():
            if cut.indices(source.shape[i]) != (0, source.shape[i], 1):
                start, stop = self.scaled(axes[i], cut.start), self.scaled(axes[i], cut.stop)
                if axes[i] != PLAIN and cut.step != 1:
                    raise Unfusable(_MIXES_UNITS)
                nodes = nodes.take(range(start, stop, cut.step), i)
        if not nodes.size:
            raise Unfusable("has an empty result")
        return Planes(axes, nodes)

    def _slice(self, op: Op) -> Planes:
        starts, limits = op.params["start_indices"], op.params["limit_indices"]
        cuts = map(slice, starts, limits, op.params["strides"] or [1] * len(starts))
        return self.sliced(op.inputs[0], dict(enumerate(cuts)))

    def _split(self, op: Op) -> list[Planes]:
        edges = itertools.pairwise(itertools.accumulate(map(int, op.params["sizes"]), initial=0))
        return [self.sliced(op.inputs[0], {op.params["axis"]: slice(*pair, 1)}) for pair in edges]

    def _unstack(self, op: Op) -> list[Planes]:
        (axes, nodes), i = self.planes[op.inputs[0]], op.params["axis"]
        if axes[i] != PLAIN:
            raise Unfusable(_MIXES_SEQUENCES if axes[i] >= 0 else _MIXES_UNITS)
        rest = axes[:i] + axes[i + 1 :]
        return [Planes(rest, part.squeeze(i)) for part in np.split(nodes, nodes.shape[i], i)]

    def _stack(self, op: Op) -> Planes:
        i, shape = op.params["axis"], op.inputs[0].shape
        axes = self.shared_axes(op, shape)
        nodes = np.stack([self.nodes_of(value, axes, shape) for value in op.inputs], i)
        return Planes((*axes[:i], PLAIN, *axes[i:]), nodes)

    def _concatenate(self, op: Op) -> Planes:
        i = op.params["dimension"]
        first = next(value for value in op.inputs if value in self.planes)
        axes = self.shared_axes(op, first.shape)
        if axes[i] >= 0:
            raise Unfusable(_MIXES_SEQUENCES)
        nodes = [self.nodes_of(value, axes, value.shape) for value in op.inputs]
        return Planes(tuple(axes), np.concatenate(nodes, i))

    def _pad(self, op: Op) -> Planes:
        source, filler = op.inputs
        if source not in self.planes:
            raise Unfusable(_MIXES_UNITS)
        axes, nodes = self.planes[source]
        node = self.nodes_of(filler, [], []).item()
        for i, (low, high, interior) in enumerate(op.params["padding_config"]):
            if interior or min(low, high) < 0:
                raise Unfusable(_MIXES_UNITS)
            if low or high:
                widths = [(0, 0)] * len(axes)
                widths[i] = (self.scaled(axes[i], low), self.scaled(axes[i], high))
                nodes = np.pad(nodes, widths, constant_values=node)
        return Planes(axes, nodes)

    def _reduce_sum(self, op: Op) -> Planes:
        source, summed = self.planes[op.inputs[0]], list(op.params["axes"])
        if any(source.axes[i] >= 0 for i in summed):
            raise Unfusable(_MIXES_SEQUENCES)
        if any(source.axes[i] == HEADS for i in summed):
            raise Unfusable("sums over several heads")
        kept = free_axes(len(source.axes), summed)
        axes, nodes = source.transposed(kept + summed)
        counts = nodes.shape[: len(kept)]
        totals = [functools.reduce(self.add, row) for row in nodes.reshape(math.prod(counts), -1)]
        if UNITS in axes[len(kept) :]:
            totals = [self.node("sum", total) for total in totals]
        return Planes(axes[: len(kept)], _grid(counts, totals))

    def _dot_general(self, op: Op) -> Planes:
        side = weight_side(op)
        if side is None:
            raise Unfusable("multiplies the state by a matrix that changes from step to step")
        weights, source = op.inputs[side], self.planes[op.inputs[1 - side]]
        contracted, batch = op.params["dimension_numbers"]
        # On both sides the axes of units go last, so that the others number the planes.
        pairs = sorted(
            zip(contracted[1 - side], contracted[side], strict=True),
            key=lambda pair: source.axes[pair[0]],
        )
        labels = [source.axes[own] for own, _ in pairs]
        if any(axis >= 0 for axis in labels):
            raise Unfusable(_MIXES_SEQUENCES)
        groups = sorted(zip((source.axes[i] for i in batch[1 - side]), batch[side], strict=True))
        if UNITS not in labels or any(axis < 0 and weights.shape[i] > 1 for axis, i in groups):
            raise Unfusable("is not a product of all the units with a matrix")
        free = free_axes(weights.aval.ndim, contracted[side], batch[side])
        sizes = [weights.shape[i] for i in free]
        if UNITS not in (new_axes := self.completed({}, sizes)):
            raise Unfusable(f"gives {math.prod(sizes)} values from a state of {self.hidden} units")
        if any(node.after_product for node in source.nodes.flat):
            raise Unfusable("is a second product in a row")

        columns = sorted(range(len(free)), key=new_axes.__getitem__)
        counts = [self.counts(new_axes, sizes)[i] for i in columns]
        rest = [
            *batch[1 - side],
            *free_axes(len(source.axes), contracted[1 - side], batch[1 - side]),
        ]
        axes, nodes = source.transposed([*rest, *(own for own, _ in pairs)])
        rows = nodes.reshape(math.prod(nodes.shape[: len(rest)]), -1)
        order = (*(i for _, i in groups + pairs), *(free[i] for i in columns))
        own = [size if i in dict(groups) else 1 for i, size in enumerate(self.batch)]
        shape = (*own, rows.shape[1], self.hidden, math.prod(counts), self.hidden)
        products = (
            self.node(
                "product",
                *row,
                detail=tuple(Block(weights, order, shape, i, column) for i in range(len(row))),
                per_unit=True,
            )
            for row in rows
            for column in range(math.prod(counts))
        )
        result = Planes(
            (*axes[: len(rest)], *(new_axes[i] for i in columns)),
            _grid((*nodes.shape[: len(rest)], *counts), products),
        )
        shared, ours = list(range(len(groups))), list(range(len(groups), len(rest)))
        theirs = (len(rest) + np.argsort(columns)).tolist()
        return result.transposed(shared + (ours + theirs if side else theirs + ours))
