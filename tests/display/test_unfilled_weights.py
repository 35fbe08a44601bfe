"""A graph can be looked at before its weights have values."""

import numpy as np

import oxtrace
from oxtrace import nn


def test_a_small_weight_without_values_is_printed_as_left_out():
    layer = nn.Linear(2, 2)
    nn.init.constant_(layer.bias, 7)
    with oxtrace.trace() as g:
        g.output("y", layer(g.input("x", np.float32, ["n", 2])))
    assert "elided" in str(g) and "{7,7}" in str(g)
