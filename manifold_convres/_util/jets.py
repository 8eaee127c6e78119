"""Forward derivatives of sums, products and compositions.

A jet is an array whose first axis holds a value, its derivatives along `t` directions, and the sum of
its second derivatives along them: `t + 2` rows. A jet of one row is a value alone.
"""

import numpy as np

from ._kernels import kernel
from ._types import FloatArray, IntArray


def constant(value: FloatArray, rows: int) -> FloatArray:
    """Return the jet of something that does not vary."""
    jet = np.zeros((rows, *value.shape))
    jet[0] = value
    return jet


def product(a: FloatArray, b: FloatArray) -> FloatArray:
    """Leibniz's rule."""
    jet = a[0] * b
    if len(jet) > 1:
        jet[1:] += a[1:] * b[0]
        jet[-1] += 2 * (a[1:-1] * b[1:-1]).sum(axis=0)
    return jet


def compose(a: FloatArray, value: FloatArray, slope: FloatArray, bend: FloatArray) -> FloatArray:
    """The chain rule: the jet of f(a), from f, f' and f'' at a's value."""
    if len(a) == 1:
        return value[None]
    jet = slope * a
    jet[0] = value
    jet[-1] += bend * (a[1:-1] ** 2).sum(axis=0)
    return jet


def sum_by_row(jets: FloatArray, rows: IntArray, n: int) -> FloatArray:
    """Add up jets, (J, pairs, ...), into the `n` rows that their pairs belong to."""
    sums = np.zeros((len(jets), n, *jets.shape[2:]))
    _accumulate(np.ascontiguousarray(np.atleast_3d(jets)), rows, np.atleast_3d(sums))
    return sums


@kernel
def _accumulate(jets: FloatArray, rows: IntArray, sums: FloatArray) -> None:
    for order in range(len(jets)):
        for pair in range(len(rows)):
            for output in range(jets.shape[2]):
                sums[order, rows[pair], output] += jets[order, pair, output]
