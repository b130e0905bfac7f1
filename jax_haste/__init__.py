"""Fused recurrent layers for JAX. Each cell is one callable object.

>>> import jax, jax_haste
>>> params = jax_haste.lstm.init(jax.random.key(0), input_size=3, hidden_size=8)
>>> carry, y = jax_haste.lstm(params, jax.numpy.ones((2, 5, 3)))
>>> y.shape, carry.h.shape
((2, 5, 8), (2, 8))
"""

import pkgutil

# Inside a checkout, this source folder hides the installed one, which has the compiled module.
__path__ = pkgutil.extend_path(__path__, __name__)

from jax_haste import convert
from jax_haste._carry import LSTMCarry
from jax_haste._cells import definitions as _cells
from jax_haste._function import RecurrentFunction
from jax_haste._fuse import explain, fuse, scan
from jax_haste._native import __version__

lstm = RecurrentFunction(_cells.LSTM)
gru = RecurrentFunction(_cells.GRU)
simple_rnn = RecurrentFunction(_cells.SIMPLE_RNN)
indrnn = RecurrentFunction(_cells.INDRNN)
layer_norm_lstm = RecurrentFunction(_cells.LAYER_NORM_LSTM)
layer_norm_gru = RecurrentFunction(_cells.LAYER_NORM_GRU)
layer_norm_indrnn = RecurrentFunction(_cells.LAYER_NORM_INDRNN)

CELLS = (lstm, gru, simple_rnn, indrnn, layer_norm_lstm, layer_norm_gru, layer_norm_indrnn)

__all__ = [
    "CELLS",
    "LSTMCarry",
    "RecurrentFunction",
    "__version__",
    "convert",
    "explain",
    "fuse",
    "gru",
    "indrnn",
    "layer_norm_gru",
    "layer_norm_indrnn",
    "layer_norm_lstm",
    "lstm",
    "scan",
    "simple_rnn",
]
