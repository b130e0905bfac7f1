"""Works out which cell of an old Flax model became which cell of a new one.

Paths alone do not say. Flax numbers unnamed modules by class, so replacing one cell renames the
others, and a cell within `nn.RNN(cell, name=...)` does not get that name. So cells are paired by
their place in the tree, their sizes and the order of their names. Where those leave a choice, this
raises, because cells that were swapped would load without any error.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from jax_haste.convert._common import listed
from jax_haste.convert._flax_cells import Cell, Path, text

type Pair = tuple[Cell, Cell]  # the old cell, and the new

_MEMBER = re.compile(r"l(\d+)(_reverse)?")
_NUMBERED = re.compile(r"(.+)_\d+")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
# The levels that nn.RNN and nn.Bidirectional add to a path, and all that they say about a cell.
_FLAX_LEVELS = {"cell": "", "forward_rnn": "forward", "backward_rnn": "backward"}
_FORWARD = {"forward", "fwd", "fw"}
_BACKWARD = {"backward", "back", "bwd", "bw", "reverse", "reversed", "rev"}


class _Place(NamedTuple):
    """Cells whose paths differ only in numbers and directions form a series, which has an order."""

    series: tuple[str, ...]
    order: tuple[tuple[int, ...], bool, tuple[int, bool]]


def _member(cell: Cell) -> re.Match[str] | None:
    return _MEMBER.fullmatch(cell.path[-1]) if cell.path else None


def _place(cell: Cell) -> _Place:
    member = _member(cell)
    path = cell.path[:-1] if member else cell.path
    names = [_FLAX_LEVELS.get(name, name) for name in path]
    words = [word.lower() for name in names for word in _WORD.findall(name)]
    numbers = tuple(int(word) for word in words if word.isdigit())
    series = tuple(w for w in words if not w.isdigit() and w not in _FORWARD | _BACKWARD)
    within = (int(member[1]), bool(member[2])) if member else (0, False)
    return _Place(series, (numbers, not _BACKWARD.isdisjoint(words), within))


def _ordered(cells: Iterable[Cell]) -> list[Cell] | None:
    """The cells in the order of their names, or None if their names give none."""
    ordered = sorted(cells, key=_place)
    places = [_place(cell) for cell in ordered]
    is_series = all(a.series == b.series and a != b for a, b in itertools.pairwise(places))
    return ordered if is_series else None


def _shape(cell: Cell) -> tuple[str, tuple[int, ...]]:
    return cell.kind, cell.sizes


def _grouped(cells: Iterable[Cell], key: Callable[[Cell], Hashable]) -> dict[Hashable, list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[key(cell)].append(cell)
    return groups


def _stacks(cells: Iterable[Cell]) -> list[list[Cell]]:
    stacks = _grouped(filter(_member, cells), lambda cell: cell.path[:-1])
    return [sorted(members, key=_place) for members in stacks.values()]


def _stable_scopes(old: Iterable[Path], new: Iterable[Path]) -> list[Path]:
    """The paths that mean the same module in both trees, the deepest first."""

    def families(leaves: Iterable[Path]) -> dict[tuple[Path, str], set[str]]:
        """The children of each node. Those that differ only in their numbers are one family."""
        found = defaultdict(set)
        for path in leaves:
            for depth, name in enumerate(path):
                found[path[:depth], _NUMBERED.sub(r"\1_#", name)].add(name)
        return found

    before, after = families(old), families(new)
    stable: set[Path] = {()}
    for (parent, family), names in sorted(before.items(), key=lambda item: len(item[0][0])):
        if parent in stable and names == after.get((parent, family)):
            stable |= {(*parent, name) for name in names}
    return sorted(stable, key=lambda path: (-len(path), path))


def _by_order(old: list[Cell], new: list[Cell], key: Callable[[Cell], Hashable]) -> Iterator[Pair]:
    """Pairs the cells that have the same key, where both sides have as many and have an order."""
    candidates = _grouped(old, key)
    for value, group in _grouped(new, key).items():
        sources, targets = _ordered(candidates[value]), _ordered(group)
        if sources and targets and len(sources) == len(targets):
            yield from zip(sources, targets, strict=True)


def _unclear(old: list[Cell], new: list[Cell]) -> ValueError:
    sources, targets = (sorted(text(cell.path) for cell in cells) for cells in (old, new))
    return ValueError(
        f"names and shapes do not show which of the cells {listed(sources)} became which of "
        f"{listed(targets)}. Say so with pairs={{old: new}}, in the form "
        f"pairs={{{sources[0]!r}: {targets[0]!r}}}."
    )


class _Pairing:
    """The cells that have no partner yet, and the source of each new cell that has one."""

    def __init__(self, old: list[Cell], new: list[Cell]):
        self.old, self.new = ({cell.path: cell for cell in cells} for cells in (old, new))
        self.sources: dict[Path, Cell] = {}
        self._every_old, self._stacks = sorted(old, key=_place), _stacks(new)

    def add(self, source: Cell, target: Cell) -> None:
        self.sources[target.path] = self.old.pop(source.path)
        del self.new[target.path]

    def add_named(self, source: str, target: str) -> None:
        def find(name: str, cells: Mapping[Path, Cell], side: str) -> Cell:
            for path, cell in cells.items():
                if text(path) in (name, f"params/{name}"):
                    return cell
            names = listed(map(text, cells))
            raise ValueError(f"pairs has {name!r}, but the unpaired {side} cells are {names}")

        old, new = find(source, self.old, "old"), find(target, self.new, "new")
        if _shape(old) != _shape(new):
            raise ValueError(f"pairs joins {_described([old])} to {_described([new])}")
        self.add(old, new)

    def within(self, scope: Path) -> tuple[list[Cell], list[Cell]]:
        old, new = (
            [cell for path, cell in cells.items() if path[: len(scope)] == scope]
            for cells in (self.old, self.new)
        )
        return old, new

    def _by_neighbour(self, old: list[Cell], new: list[Cell]) -> list[Pair]:
        """Gives a stack's next member the cell that follows the source of the member before it."""
        following = {
            first.path: second
            for first, second in itertools.pairwise(self._every_old)
            if _ordered([first, second])
        }
        unpaired = {cell.path for cell in old}, {cell.path for cell in new}
        return [
            (source, target)
            for members in self._stacks
            for before, target in itertools.pairwise(members)
            if before.path in self.sources and target.path in unpaired[1]
            if (source := following.get(self.sources[before.path].path))
            if source.path in unpaired[0] and _shape(source) == _shape(target)
        ]

    def complete(self, scope: Path) -> None:
        """Pairs the cells below `scope`, unless a cell has moved into or out of it."""
        old, new = self.within(scope)
        if Counter(map(_shape, old)) != Counter(map(_shape, new)):
            return
        while new:
            found = (
                # First come names that match but for their numbers: a cell that was not replaced,
                # or "encoder_0" and "encoder_1" that became the stack "encoder".
                [*_by_order(old, new, lambda c: (_shape(c), _place(c).series))]
                or [*_by_order(old, new, _shape)]
                or self._by_neighbour(old, new)
            )
            if not found:
                raise _unclear(old, new)
            for pair in found:
                self.add(*pair)
            old, new = self.within(scope)


def _described(cells: Iterable[Cell]) -> str:
    return listed(f"{text(cell.path)} ({cell.kind} of sizes {cell.sizes})" for cell in cells)


def pair_cells(
    old: list[Cell],
    new: list[Cell],
    trees: tuple[Iterable[Path], Iterable[Path]],
    named: Mapping[str, str],
) -> dict[Path, Cell]:
    """The old cell for the path of each new one. `trees` has the paths of both trees' leaves."""
    pairing = _Pairing(old, new)
    for source, target in named.items():
        pairing.add_named(source, target)
    chosen = set(pairing.sources)
    for scope in _stable_scopes(*trees):
        pairing.complete(scope)
    if pairing.old or pairing.new:
        before, after = map(_described, pairing.within(()))
        raise ValueError(
            f"the cells of the two models do not match: params has {before}, where like has "
            f"{after}. Sizes are any leading axes, C and H. Check the new layers' widths, "
            "num_layers and bidirectional."
        )
    # Cells of one size were paired in order. If other sizes show that a stack's cells were not
    # numbered in that order, such as all forward cells first, then those pairs are not safe.
    for members in _stacks(cell for cell in new if cell.path not in chosen):
        sources = [pairing.sources[member.path] for member in members]
        ordered = _ordered(sources) or sources
        if [cell.path for cell in ordered] != [cell.path for cell in sources]:
            raise _unclear(sources, members)
    return pairing.sources
