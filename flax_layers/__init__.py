"""Flax linen modules over `jax_haste`.

>>> import jax, flax_layers
>>> layer, x = flax_layers.LSTM(8, num_layers=2, bidirectional=True), jax.numpy.ones((2, 5, 3))
>>> layer.apply(layer.init(jax.random.key(0), x), x).shape
(2, 5, 16)
"""

from flax_layers._cell import RecurrentCell
from flax_layers._layer import RecurrentLayer
from flax_layers._registry import (
    GRU,
    LSTM,
    GRUCell,
    IndRNN,
    IndRNNCell,
    LayerNormGRU,
    LayerNormGRUCell,
    LayerNormIndRNN,
    LayerNormIndRNNCell,
    LayerNormLSTM,
    LayerNormLSTMCell,
    LSTMCell,
    SimpleRNN,
    SimpleRNNCell,
)
from flax_layers._zoneout import ZoneoutWrapper

__all__ = [
    "GRU",
    "LSTM",
    "GRUCell",
    "IndRNN",
    "IndRNNCell",
    "LSTMCell",
    "LayerNormGRU",
    "LayerNormGRUCell",
    "LayerNormIndRNN",
    "LayerNormIndRNNCell",
    "LayerNormLSTM",
    "LayerNormLSTMCell",
    "RecurrentCell",
    "RecurrentLayer",
    "SimpleRNN",
    "SimpleRNNCell",
    "ZoneoutWrapper",
]
