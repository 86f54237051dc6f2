"""Recurrent cells from after the GRU, each with its equations, its paper and a hand-derived backward.

    layer = mr.layers.Recurrent(mr.zoo.SLSTM(), input_size, hidden_size)

docs/zoo.md compares them, and says how each differs from its authors' code.
"""

from minirnn.zoo.delta_net import DeltaNet
from minirnn.zoo.layer_norm_lstm import LayerNormLSTM
from minirnn.zoo.min_gru import MinGRU
from minirnn.zoo.selective_ssm import SelectiveSSM
from minirnn.zoo.slstm import SLSTM

__all__ = ["SLSTM", "DeltaNet", "LayerNormLSTM", "MinGRU", "SelectiveSSM"]
