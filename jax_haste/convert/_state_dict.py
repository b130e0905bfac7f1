"""Reads one module's weights from a flat dict, and works out those that PyTorch stores in parts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jax_haste.convert._common import listed, read, to_numpy


def _weight_norm(name: str, g: np.ndarray, v: np.ndarray) -> np.ndarray:
    """g * v / |v|. The norm is over the axes that g lacks, so g's shape shows PyTorch's `dim`."""
    kept = [axis for axis, size in enumerate(g.shape) if size != 1]
    if g.ndim not in (0, v.ndim) or len(kept) > 1 or any(g.shape[a] != v.shape[a] for a in kept):
        raise ValueError(
            f"{name!r} has parts of shapes {g.shape} and {v.shape}, unlike weight norm"
        )
    axes = tuple(axis for axis in range(v.ndim) if axis not in kept)
    wide = v.astype(np.float64)
    norm = np.sqrt(np.square(wide).sum(axes, keepdims=True))
    return (wide * g.astype(np.float64) / norm).astype(v.dtype)


def _spectral_norm(name: str, weight: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """W / (u W v) with the stored vectors, which is what PyTorch computes in evaluation mode."""
    wide, u, v = (array.astype(np.float64) for array in (weight, u, v))
    rows = wide.reshape(len(wide), -1)
    matrices = [matrix for matrix in (rows, rows.T) if matrix.shape == u.shape + v.shape]
    if not matrices:
        raise ValueError(
            f"{name!r} has shape {weight.shape}, which does not fit the vectors of its spectral "
            f"norm, of shapes {u.shape} and {v.shape}"
        )

    def alignment(matrix: np.ndarray) -> float:
        return (u @ matrix @ v) / min(np.linalg.norm(matrix @ v), np.linalg.norm(u @ matrix))

    # With dim=1 the vectors belong to the transpose, which a square matrix's shape cannot show.
    # But power iteration ends by making u parallel to W v, or v to u W, and that does show it.
    is_last = alignment(matrices[-1]) > max(alignment(matrices[0]), 0.99)
    return (wide / (u @ matrices[-1 if is_last else 0] @ v)).astype(weight.dtype)


class StateDict:
    """The keys under a prefix. It notes which were read, so that none is dropped unnoticed."""

    def __init__(self, weights: Mapping[str, Any], prefix: str):
        self._weights, self._prefix = weights, prefix
        self.names = [
            str(key).removeprefix(prefix)
            for key, value in weights.items()
            if str(key).startswith(prefix) and value is not None
        ]
        self._unread = dict.fromkeys(self.names)

    def has(self, name: str) -> bool:
        """Whether the weight is there, whole or in parts."""
        parts = (name, f"{name}_orig", f"{name}_v", f"{name}_orig_orig", f"{name}_v_orig")
        return any(
            each in parts or each.startswith(f"parametrizations.{name}.") for each in self.names
        )

    def take(self, name: str, *shape: int | None) -> np.ndarray:
        """The weight as the module would use it. None in `shape` allows any size."""
        return read(repr(self._prefix + name), self.compute(name), *shape)

    def skip(self, *names: str) -> None:
        for name in names:
            self._unread.pop(name, None)

    def check_all_read(self, cell: str) -> None:
        if self._unread:
            raise ValueError(
                f"the weights have {listed(self._prefix + name for name in self._unread)}, so they "
                f"are not those of {cell} alone, and would give other results here. If those keys "
                "are no part of the recurrence, remove them or pass the layer's prefix."
            )

    def compute(self, name: str) -> np.ndarray:
        """Recursive, because a part may itself be stored in parts, as a pruned v of weight norm."""
        key = self._prefix + name
        if name in self.names:
            self.skip(name)
            return to_numpy(self._weights[key])
        if f"{name}_mask" in self.names:
            original = self.compute(f"{name}_orig")
            mask = self.compute(f"{name}_mask").astype(original.dtype)
            return original * read(repr(f"{key}_mask"), mask, *original.shape)
        if f"{name}_u" in self.names:
            return _spectral_norm(key, *(self.compute(f"{name}_{p}") for p in ("orig", "u", "v")))
        if self.has(f"{name}_g"):
            return _weight_norm(key, self.compute(f"{name}_g"), self.compute(f"{name}_v"))
        if any(each.startswith(f"parametrizations.{name}.") for each in self.names):
            return self._parametrized(name)
        raise self._missing(name)

    def _parametrized(self, name: str) -> np.ndarray:
        """Follows a chain of `torch.nn.utils.parametrizations`, which are numbered from 0."""
        key, stem = self._prefix + name, f"parametrizations.{name}."
        if self.has(f"{stem}original1"):
            parts = (self.compute(f"{stem}original{index}") for index in (0, 1))
            weight, known = _weight_norm(key, *parts), 1
        else:
            weight, known = self.compute(f"{stem}original"), 0
        while f"{stem}{known}._u" in self.names:
            vectors = (self.compute(f"{stem}{known}.{vector}") for vector in ("_u", "_v"))
            weight, known = _spectral_norm(key, weight, *vectors), known + 1
        # A parametrization that has no arrays leaves no key. It shows only in the metadata, in
        # which state_dict() lists every submodule.
        if not known or f"{self._prefix}{stem}{known}" in getattr(self._weights, "_metadata", ()):
            keys = listed(self._prefix + each for each in self.names if each.startswith(stem))
            raise ValueError(
                f"{key!r} has a parametrization whose formula its keys {keys} do not show. Call "
                f"torch.nn.utils.parametrize.remove_parametrizations(module, {name!r}) first."
            )
        return weight

    def _missing(self, name: str) -> ValueError:
        similar = [str(other) for other in self._weights if name in str(other)]
        if any(other.startswith(self._prefix + name + "_orig") for other in similar):
            hint = "pass state_dict(), which has the buffers of pruning and spectral norm too."
        else:
            hint = "is the prefix right?"
        found = f"Similar keys are {listed(similar)}" if similar else ""
        found = found or f"The keys are {listed(map(str, self._weights))}"
        return ValueError(f"the weights lack the key {self._prefix + name!r}. {found}; {hint}")
