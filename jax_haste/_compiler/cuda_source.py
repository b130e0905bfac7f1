"""Writes a step program as a cell for lib/cuda/device/common/generated.cuh.

The kernels loop from one product to the next. So each turn of their loop finishes one step of the
program, and starts the following one as far as it goes without the product. T steps take T + 1
turns, of which the first finishes nothing and the last starts a step that nobody reads.
"""

from typing import NamedTuple

from jax_haste._compiler.expressions import expression, number
from jax_haste._compiler.graph import Unfusable
from jax_haste._compiler.program import Node, Planes, Program

MAX_GATES = 8

_SOURCE = """\
namespace haste::generated {{ using Real = {real}; }}
#include <cuda/device/common/generated_maths.cuh>

namespace haste::generated {{

struct Cell : CellDefaults {{
  static constexpr const char *kName = "generated", *kSource = "";
  static constexpr bool kDense = {dense:d};
  static constexpr int kGates = {gates}, kStates = {states}, kVectors = {vectors};
  static constexpr int kInputs = {inputs}, kSaved = {outputs};

  template <class U>
  static HASTE_INLINE void step(int lane, const U* inputs, const U* received, const U* vectors,
                                U* states, U* sent, U* outputs) {{
    {lines}
  }}
}};

}}
using Cell = haste::generated::Cell;
"""


class Turn(NamedTuple):
    """One turn of the loop. Inputs are given by their places in `Program.inputs`."""

    source: str
    planes: dict[str, int]  # how many of each kind. A buffer has at least one.
    inputs: list[int]  # those that are read at each step
    vectors: list[int]  # those that a group shares
    held: list[int]  # those of one sequence, which follow the program's states in the carry


def is_late(output: Planes) -> bool:
    """Whether a turn writes this output of the step that it finishes, or of the one it starts."""
    return any(node.after_product for node in output.nodes.flat)


def _check(program: Program) -> None:
    counts = len(program.operands), len(program.products)
    if any(node.kind == "sum" for node in program.nodes):
        raise Unfusable("its step sums over the units, which only the CPU's kernels can do")
    if min(counts) > 1 or max(counts) > MAX_GATES:
        raise Unfusable(
            f"its product takes {counts[0]} x H values to {counts[1]} x H, and a GPU's kernels "
            f"take H to at most {MAX_GATES} x H, or the reverse"
        )


def turn_of(program: Program) -> Turn:
    _check(program)
    inputs: list[int] = []
    vectors: list[int] = []
    held: list[int] = []
    for index, (value, planes) in enumerate(program.inputs):
        own = planes.batch_axes.difference(program.group_axes)
        (inputs if value.timed else held if own else vectors).append(index)

    def leaves(indices: list[int]) -> list[Node]:
        return [node for index in indices for node in program.inputs[index][1].nodes.flat]

    states = [node for planes in program.states for node in planes.nodes.flat]
    nexts = [node for planes in program.nexts for node in planes.nodes.flat]
    outputs = [(node, is_late(planes)) for planes in program.outputs for node in planes.nodes.flat]
    late = [node for node in program.nodes if node.after_product and node.kind != "product"]
    early = [node for node in program.nodes if node.arguments and not node.after_product]

    # What finishing a step needs of its start crosses the product in the carry.
    needed = [*(each for node in late for each in node.arguments), *nexts]
    needed += [node for node, finished in outputs if finished]
    changing = {*early, *leaves(inputs)}
    crossing = [node for node in dict.fromkeys(needed) if node in changing]
    carried = [*states, *leaves(held), *crossing]
    started = f"states[{len(carried)}].v[lane]"

    def places(array: str, nodes: list[Node]) -> dict[Node, str]:
        return {node: f"{array}[{index}].v[lane]" for index, node in enumerate(nodes)}

    carry = places("states", carried)
    lines: list[str] = []
    fixed = {node: number(node.detail) for node in program.nodes if node.kind == "constant"}
    fixed |= places("vectors", leaves(vectors)) | carry

    def compute(nodes: list[Node], names: dict[Node, str], finishing: bool) -> None:
        for node in nodes:
            names[node] = f"v{len(lines)}"
            arguments = [names[each] for each in node.arguments]
            lines.append(f"const X {names[node]} = {expression(node, arguments)};")
        for index, (node, finished) in enumerate(outputs):
            if finished == finishing:
                lines.append(f"outputs[{index}].v[lane] = {names[node]};")

    names = fixed | places("received", program.products)
    compute(late, names, finishing=True)
    for index, (old, new) in enumerate(zip(states, nexts, strict=True)):
        lines.append(f"const X next{index} = where({started}, {names[new]}, {carry[old]});")
    lines += [f"{carry[state]} = next{index};" for index, state in enumerate(states)]
    lines.append(f"{started} = 1;")

    names = fixed | places("inputs", leaves(inputs))
    compute(early, names, finishing=False)
    lines += [
        f"{place} = {names[node]};" for node, place in places("sent", program.operands).items()
    ]
    lines += [f"{carry[node]} = {names[node]};" for node in crossing]

    counts = {
        "inputs": len(leaves(inputs)),
        "vectors": len(leaves(vectors)),
        "outputs": len(outputs),
    }
    counts = {name: max(count, 1) for name, count in counts.items()} | {"states": len(carried) + 1}
    sent, received = len(program.operands), len(program.products)
    source = _SOURCE.format(
        real="double" if program.real == "float64" else "float",
        dense=sent > 0,
        gates=max(sent, received, 1),
        lines="\n    ".join(lines),
        **counts,
    )
    return Turn(source, counts | {"sent": sent, "received": received}, inputs, vectors, held)
