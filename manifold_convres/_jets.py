"""Forward derivatives of sums, products and compositions.

A jet is an array whose first axis holds a value, its derivatives along `t` directions, and the sum of
its second derivatives along them: `t + 2` rows. A jet of one row is a value alone.
"""

import numpy as np

from ._types import FloatArray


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
