"""Writes a step program as C++ for a CPU.

A step has two parts, before and after the product. Each is a series of sections, which take turns:
an even one computes the sequence's single numbers, and an odd one loops over its units. A sum over
the units is known from the next section on. Values that outlive their section go through the
workspace, in planes after those of the states.
"""

from collections import defaultdict

from jax_haste._compiler.expressions import expression, number
from jax_haste._compiler.program import Node, Planes, Program

# The lanes of the widest register. Planes in the workspace are padded to a multiple of this.
_LANES = 16

_SOURCE = """\
using Real = {real};
#include "cpu/generated_step.h"

namespace haste::cpu::HASTE_ISA {{

struct Code {{
  static constexpr int kHidden = {hidden}, kWidth = {width};
  static constexpr int kSent = {sent}, kReceived = {received}, kCarried = {carried};
  static constexpr int kOperands = {operands};
  static constexpr GeneratedBuffer kShapes[] = {{{shapes}}};
{functions}}};

HASTE_EXPORT_STEP(Code)

}}
"""


def width_of(program: Program) -> int:
    return -(-program.hidden // _LANES) * _LANES


class _Emitter:
    def __init__(self, program: Program):
        self.program = program
        self.names = {node: f"v{index}" for index, node in enumerate(program.nodes)}
        self.first_input = 1 + len(program.states)
        self.first_result = self.first_input + len(program.inputs)
        states = [node for planes in program.states for node in planes.nodes.flat]
        self.slots = {node: index for index, node in enumerate(states)}

        self.homes: dict[Node, int] = {}  # the section that computes each node that is no leaf
        self.middle = 0  # the first section after the product
        self.place(program.needed_for(program.operands), 0)
        self.middle = self.end_of(program.operands, 0) if program.operands else 0
        self.place(program.nodes, self.middle)
        self.end = self.end_of(program.nodes, self.middle)

        self.stores: dict[int, list[tuple[str, Node]]] = defaultdict(list)
        for index, node in enumerate(program.operands):
            self.store(self.middle - 1, f"at.keep(row.sent({index}), {{}})", node)
        results = self.first_result + len(program.states)
        for buffer, planes in enumerate(program.outputs, results):
            for index, node in enumerate(planes.nodes.flat):
                self.store(self.last_for(planes), self.write(buffer, planes, index), node)
        for old, new in zip(program.states, program.nexts, strict=True):
            for state, node in zip(old.nodes.flat, new.nodes.flat, strict=True):
                self.store(self.last_for(old), self.keep(state), node)
        for node, home in self.homes.items():
            for argument in node.arguments:
                self.read(home, argument)

    def known_from(self, node: Node) -> int:
        """The first section that may read a node."""
        if node.kind == "product":
            return self.middle
        return self.homes.get(node, 0) + (node.kind == "sum")

    def place(self, nodes: list[Node], first: int) -> None:
        for node in nodes:
            if node not in self.homes and node.arguments and node.kind != "product":
                section = max(first, *map(self.known_from, node.arguments))
                in_loop = node.per_unit or node.kind == "sum"
                self.homes[node] = section + (section % 2 != in_loop)

    def end_of(self, nodes: list[Node], first: int) -> int:
        """The even section after the loop in which all of the nodes are known."""
        return (max(first, *map(self.known_from, nodes)) | 1) + 1

    def last_for(self, planes: Planes) -> int:
        """States are written last, as every earlier section may still read the old ones."""
        return self.end - planes.per_unit

    def store(self, section: int, statement: str, node: Node) -> None:
        self.stores[section].append((statement, node))
        self.read(section, node)

    def read(self, section: int, node: Node) -> None:
        if node in self.homes and self.homes[node] != section:
            self.slots.setdefault(node, len(self.slots))

    def keep(self, node: Node) -> str:
        plane = f"row.carried({self.slots[node]})"
        return f"at.keep({plane}, {{}})" if node.per_unit else f"*{plane} = {{}}.v[0]"

    def write(self, buffer: int, planes: Planes, index: int) -> str:
        if planes.per_unit:
            return f"at.store(b{buffer} + {index} * kHidden, {{}})"
        return f"b{buffer}[{index}] = {{}}.v[0]"

    def load(self, node: Node, first_buffer: int) -> str:
        buffer, index = first_buffer + node.detail[0], node.detail[1]
        return (
            f"at.load(b{buffer} + {index} * kHidden)" if node.per_unit else f"X(b{buffer}[{index}])"
        )

    def fetch(self, node: Node) -> str:
        """An expression for a node that this section does not compute."""
        if node.kind == "constant":
            return number(node.detail)
        if node.kind == "input":
            return self.load(node, self.first_input)
        if node.kind == "product":
            return f"at.recall(row.received({self.program.products.index(node)}))"
        plane = f"row.carried({self.slots[node]})"
        return f"at.recall({plane})" if node.per_unit else f"X(*{plane})"

    def section(self, index: int) -> list[str]:
        names, stores = self.names, self.stores[index]
        own = [node for node in self.program.nodes if self.homes.get(node) == index]
        sums = [node for node in own if node.kind == "sum"]
        read = [each for node in own for each in node.arguments] + [node for _, node in stores]
        lines = [
            f"const X {names[n]} = {self.fetch(n)};" for n in dict.fromkeys(read) if n not in own
        ]
        for node in own:
            arguments = [names[each] for each in node.arguments]
            if node in sums:
                lines.append(f"{names[node]} = {names[node]} + at.masked({arguments[0]});")
            else:
                lines.append(f"const X {names[node]} = {expression(node, arguments)};")
                if node in self.slots:
                    lines.append(self.keep(node).format(names[node]) + ";")
        lines += [statement.format(names[node]) + ";" for statement, node in stores]
        totals = [f"*row.carried({self.slots[node]}) = sum({names[node]});" for node in sums]
        starts = [f"X {names[node]}(0);" for node in sums]
        return _block("{", [*starts, *_scope(index % 2 == 1, lines), *totals], "}")

    def function(self, name: str, buffers: range, lines: list[str]) -> str:
        pointers = [f"Real* const b{buffer} = row.buffer({buffer});" for buffer in buffers]
        head = f"static void {name}(const Row<Code> row) {{"
        return (
            "".join(f"\n  {line}" for line in _block(head, pointers + lines, "}") or [head + "}"])
            + "\n"
        )

    def source(self) -> str:
        program, loads, saves = self.program, [], []
        for carry, planes in enumerate(program.states):
            for index, node in enumerate(planes.nodes.flat):
                loads += _scope(node.per_unit, [self.keep(node).format(self.load(node, 1)) + ";"])
                write = self.write(self.first_result + carry, planes, index)
                saves += _scope(node.per_unit, [write.format(self.fetch(node)) + ";"])
        before, after = (
            [line for index in indices for line in self.section(index)]
            for indices in (range(self.middle), range(self.middle, self.end + 1))
        )
        states = [(False, True, planes) for planes in program.states]
        inputs = [(value.timed, planes.per_sequence, planes) for value, planes in program.inputs]
        buffers = states + inputs + states + [(True, True, planes) for planes in program.outputs]
        shapes = [f"{{{a:d}, {b:d}, {program.size_of(planes)}}}" for a, b, planes in buffers]
        every = range(1, 1 + len(buffers))
        parts = {"load_states": loads, "before": before, "after": after, "save_states": saves}
        return _SOURCE.format(
            real="double" if program.real == "float64" else "float",
            hidden=program.hidden,
            width=width_of(program),
            sent=len(program.operands),
            received=len(program.products),
            carried=len(self.slots),
            operands=self.first_result,
            shapes=", ".join(["{}", *shapes, "{}"]),
            functions="".join(self.function(name, every, lines) for name, lines in parts.items()),
        )


def _block(head: str, lines: list[str], tail: str) -> list[str]:
    return [head, *(f"  {line}" for line in lines), tail] if lines else []


def _scope(per_unit: bool, lines: list[str]) -> list[str]:
    return _block("for_each_register<kHidden>([&](auto at) {", lines, "});") if per_unit else lines


def source_of(program: Program) -> str:
    return _Emitter(program).source()
