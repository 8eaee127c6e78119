"""The paper's networks in torch: the ConvResNet class, its sub-networks, and a builder that writes them."""

from ._arithmetic import EXACT, clip, gated, multiplication_network, product, quotient, reciprocal, square
from ._atlas import ConvResNetAtlas
from ._builder import MAX_WIDTH, NetworkBuilder, check_size, layer_widths
from ._convresnet import ConvResNet, NetworkSize, OneSidedConv, ResidualBlock
from ._determination import chart_determination_network, polynomial_step, ramp_step, squared_distance
from ._polynomial import chebyshev_series
from ._signal import Signal, concatenate, constant, relu

__all__ = [
    "EXACT",
    "MAX_WIDTH",
    "ConvResNet",
    "ConvResNetAtlas",
    "NetworkBuilder",
    "NetworkSize",
    "OneSidedConv",
    "ResidualBlock",
    "Signal",
    "chart_determination_network",
    "chebyshev_series",
    "check_size",
    "clip",
    "concatenate",
    "constant",
    "gated",
    "layer_widths",
    "multiplication_network",
    "polynomial_step",
    "product",
    "quotient",
    "ramp_step",
    "reciprocal",
    "relu",
    "square",
    "squared_distance",
]
