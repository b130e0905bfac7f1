"""Maps other libraries' weights to this one's parameters and back, keeping their dtype.

Each function takes the cell first, as in `from_torch(jax_haste.lstm, state_dict)`. Inputs may be
NumPy arrays, JAX arrays or PyTorch tensors. Converted weights are NumPy arrays.
"""

from jax_haste.convert._flax import from_flax, to_flax
from jax_haste.convert._haste import from_haste, to_haste
from jax_haste.convert._keras import from_keras, to_keras
from jax_haste.convert._onnx import from_onnx, to_onnx
from jax_haste.convert._torch import from_torch, to_torch

__all__ = [
    "from_flax",
    "from_haste",
    "from_keras",
    "from_onnx",
    "from_torch",
    "to_flax",
    "to_haste",
    "to_keras",
    "to_onnx",
    "to_torch",
]
