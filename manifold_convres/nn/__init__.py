"""The paper's networks in torch: the ConvResNet class, its sub-networks, and a builder that writes them."""

from ._arithmetic import EXACT, clip, gated, multiplication_network, product, quotient, reciprocal, square
from ._atlas import ConvResNetAtlas
from ._blend import Constants, GatedCharts, blend, true_places
from ._builder import MAX_WIDTH, NetworkBuilder, check_size, layer_widths
from ._convresnet import ConvResNet, NetworkSize, OneSidedConv, ResidualBlock
from ._determination import chart_determination_network, polynomial_step, ramp_step, squared_distance
from ._embedding import Embedding, is_eager
from ._polynomial import chebyshev_series
from ._signal import Signal, concatenate, constant, relu

__all__ = [
    "EXACT",
    "MAX_WIDTH",
    "Constants",
    "ConvResNet",
    "ConvResNetAtlas",
    "Embedding",
    "GatedCharts",
    "NetworkBuilder",
    "NetworkSize",
    "OneSidedConv",
    "ResidualBlock",
    "Signal",
    "blend",
    "chart_determination_network",
    "chebyshev_series",
    "check_size",
    "clip",
    "concatenate",
    "constant",
    "gated",
    "is_eager",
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
    "true_places",
]
