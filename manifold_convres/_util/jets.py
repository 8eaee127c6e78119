"""Forward derivatives of sums, products and compositions.

A jet is an array whose first axis holds a value, its derivatives along `t` directions, and the sum of
its second derivatives along them: `t + 2` rows. A jet of one row is a value alone.
"""

import numpy as np

from ._kernels import inlined, leaf
from ._types import FloatArray, IntArray
from .lanes import on_stack


@inlined
def product_into(out: FloatArray, a: FloatArray, b: FloatArray) -> None:
    """Leibniz's rule, for single jets. `out` may be one of the factors."""
    last, both = len(out) - 1, 0.0
    for order in range(1, last):
        both += 2 * a[order] * b[order]
    for order in range(1, last + 1):
        out[order] = a[0] * b[order] + a[order] * b[0] + (both if order == last else 0.0)
    out[0] = a[0] * b[0]


@inlined
def compose_into(out: FloatArray, a: FloatArray, value: float, slope: float, bend: float) -> None:
    """The chain rule, for a single jet: that of f(a), from f, f' and f'' at a's value."""
    last, squares = len(out) - 1, 0.0
    for order in range(1, last + 1):
        out[order] = slope * a[order] + (bend * squares if order == last else 0.0)
        squares += a[order] ** 2
    out[0] = value


def compose(a: FloatArray, value: FloatArray, slope: FloatArray, bend: FloatArray) -> FloatArray:
    """The chain rule, for arrays of jets."""
    if len(a) == 1:
        return value[None]
    jet = slope * a
    jet[0] = value
    jet[-1] += bend * (a[1:-1] ** 2).sum(axis=0)
    return jet


@leaf
def add_products(sums: FloatArray, rows: IntArray, weights: FloatArray, values: FloatArray) -> None:
    """Add `weights`, (J, pairs), times `values`, (J, pairs, k), to their `rows` of `sums`, (J, n, k)."""
    product = on_stack(len(sums))[:, 0]
    for pair in range(len(rows)):
        row = np.uint32(rows[pair])
        for output in range(sums.shape[2] * (len(sums) == 1)):
            sums[0, row, output] += weights[0, pair] * values[0, pair, output]
        for output in range(sums.shape[2] * (len(sums) > 1)):
            product_into(product, weights[:, pair], values[:, pair, output])
            for order in range(len(sums)):
                sums[order, row, output] += product[order]
