"""What the solvers learn from."""

from typing import NamedTuple

from .._util import FloatArray


class Samples(NamedTuple):
    """Distinct sites, (n, D), their targets, (n, k), scaled into [-1, 1], and positive weights, (n,)."""

    X: FloatArray
    Y: FloatArray
    weights: FloatArray
