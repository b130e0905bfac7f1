"""A layer and a cell for each function of `jax_haste`."""

import jax_haste
from flax_layers._cell import RecurrentCell
from flax_layers._layer import RecurrentLayer


class LSTM(RecurrentLayer):
    """A long short-term memory. See `RecurrentLayer`."""

    function = staticmethod(jax_haste.lstm)


class LSTMCell(RecurrentCell):
    function = staticmethod(jax_haste.lstm)


class GRU(RecurrentLayer):
    """A gated recurrent unit, with the reset after the matmul. See `RecurrentLayer`."""

    function = staticmethod(jax_haste.gru)


class GRUCell(RecurrentCell):
    function = staticmethod(jax_haste.gru)


class SimpleRNN(RecurrentLayer):
    """An Elman network. See `RecurrentLayer`."""

    function = staticmethod(jax_haste.simple_rnn)


class SimpleRNNCell(RecurrentCell):
    function = staticmethod(jax_haste.simple_rnn)


class IndRNN(RecurrentLayer):
    """An independently recurrent network. See `RecurrentLayer`."""

    function = staticmethod(jax_haste.indrnn)


class IndRNNCell(RecurrentCell):
    function = staticmethod(jax_haste.indrnn)


class LayerNormLSTM(RecurrentLayer):
    """An LSTM with LayerNorm on both products and on c. See `RecurrentLayer`."""

    function = staticmethod(jax_haste.layer_norm_lstm)


class LayerNormLSTMCell(RecurrentCell):
    function = staticmethod(jax_haste.layer_norm_lstm)


class LayerNormGRU(RecurrentLayer):
    """A GRU with LayerNorm on both products. See `RecurrentLayer`."""

    function = staticmethod(jax_haste.layer_norm_gru)


class LayerNormGRUCell(RecurrentCell):
    function = staticmethod(jax_haste.layer_norm_gru)


class LayerNormIndRNN(RecurrentLayer):
    """An IndRNN with LayerNorm on its input product. See `RecurrentLayer`."""

    function = staticmethod(jax_haste.layer_norm_indrnn)


class LayerNormIndRNNCell(RecurrentCell):
    function = staticmethod(jax_haste.layer_norm_indrnn)
