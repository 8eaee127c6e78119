"""The local polynomials that constructed charts realise, and the one kernel that evaluates them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._util import FloatArray, IntArray, kernel
from ..atlas import Charts

MAX_DEGREE = 31
_STRIDE = MAX_DEGREE + 1


@dataclass(frozen=True)
class Polynomials:
    r"""Chebyshev polynomials of `k` outputs on `A` charts.

    Chart a has the coordinates :math:`u_j = h((V_j \cdot (x - c) - m_j)\, s_j)`, where h is `saturate`.
    Term 0 is the constant. Every later term is an earlier one, its parent, times a factor :math:`T_p(u_j)`.

    Attributes
    ----------
    middles, scales : ndarray of shape (A, K)
        :math:`m` and :math:`s`. The scale of a coordinate that the chart does not use is zero.
    linear_limit : float
        Where h starts to bend.
    terms : ndarray of shape (S, M, 3)
        Sets of terms, each as (parent, j, p).
    shapes : ndarray of shape (A,)
        The set that each chart uses.
    coefficients : ndarray of shape (A, k, M)
    """

    middles: FloatArray
    scales: FloatArray
    linear_limit: float
    terms: IntArray
    shapes: IntArray
    coefficients: FloatArray

    @classmethod
    def constant(cls, values: FloatArray, K: int) -> "Polynomials":
        """Return polynomials of `K` coordinates that equal `values`, of shape (A, k)."""
        unused, terms = np.zeros((len(values), K)), np.zeros((1, 1, 3), np.uint16)
        return cls(unused, unused, 0.0, terms, np.zeros(len(values), np.int64), values[..., None].copy())

    def __getitem__(self, slots: IntArray) -> "Polynomials":
        boxes = self.middles[slots], self.scales[slots], self.linear_limit
        return Polynomials(*boxes, self.terms, self.shapes[slots], self.coefficients[slots])

    def check(self, count: int, K: int, D: int, k: int) -> None:
        """Raise ValueError unless there are `count` polynomials, of `K` coordinates and `k` outputs."""
        S, M, _ = self.terms.shape
        found = [
            array.shape for array in (self.middles, self.scales, self.terms, self.shapes, self.coefficients)
        ]
        if found != [(count, K), (count, K), (S, M, 3), (count,), (count, k, M)]:
            raise ValueError("the arrays of a level's polynomials do not match")
        if (
            self.terms.dtype != np.uint16
            or (self.terms >= [M, K, _STRIDE]).any()
            or not np.isin(self.shapes, range(S)).all()
        ):
            raise ValueError("a polynomial refers to a term that does not exist")

    def jets(
        self,
        charts: Charts,
        X: FloatArray,
        rows: IntArray,
        which: IntArray,
        slots: IntArray,
        directions: FloatArray | None,
    ) -> FloatArray:
        """Return jets, (J, pairs, k), of polynomial `slots[p]`, on chart `which[p]`, at `X[rows[p]]`."""
        along = np.empty((len(X), 0, X.shape[1])) if directions is None else directions
        own = (self.middles, self.scales, self.linear_limit, self.terms, self.shapes, self.coefficients)
        return _evaluate(X, along, rows, which, slots, charts.centers, charts.frames, *own)

    def terms_at(self, *pairs: Any) -> FloatArray:
        """Return the jets, (J, pairs, M), of the terms themselves, for the arguments of `jets`."""
        return replace(self, coefficients=self.coefficients[:, :0].copy()).jets(*pairs)


@kernel
def saturate(t: float, linear_limit: float) -> tuple[float, float, float]:
    r"""Return h, h' and h'' for the soft clip to [-1, 1] that is the identity up to `linear_limit`.

    :math:`h(t) = t - \max(0, t - a)^3 / (3 w^2)` for :math:`0 \le t \le a + w`, with a the linear_limit and
    :math:`w = 3 (1 - a) / 2`. It is 1 beyond, and odd.
    """
    width = 1.5 * (1 - linear_limit)
    sign = 1.0 if t > 0 else -1.0
    if abs(t) >= linear_limit + width:
        return sign, 0.0, 0.0
    past = max(abs(t) - linear_limit, 0.0) / width
    return (
        sign * (abs(t) - width / 3 * past * past * past),
        1 - past * past,
        -2 * sign * past / width,
    )


@kernel
def project(X: FloatArray, row: int, centers: FloatArray, frames: FloatArray, chart: int, j: int) -> float:
    """Return the distance of a point from a chart's centre along axis `j` of its frame."""
    total = 0.0
    for axis in range(X.shape[1]):
        total += frames[chart, j, axis] * (X[row, axis] - centers[chart, axis])
    return total


@kernel
def top_degrees(terms: IntArray, K: int) -> IntArray:
    """Return the highest degree, (S, K), of each coordinate in each set of terms."""
    top = np.zeros((len(terms), K), np.int64)
    for shape in range(len(terms)):
        for term in range(terms.shape[1]):
            j = terms[shape, term, 1]
            top[shape, j] = max(top[shape, j], terms[shape, term, 2])
    return top


@kernel
def _evaluate(
    X: FloatArray,
    directions: FloatArray,
    rows: IntArray,
    charts: IntArray,
    slots: IntArray,
    centers: FloatArray,
    frames: FloatArray,
    middles: FloatArray,
    scales: FloatArray,
    linear_limit: float,
    terms: IntArray,
    shapes: IntArray,
    coefficients: FloatArray,
) -> FloatArray:
    t, D = directions.shape[1:]
    K, (k, M), J = scales.shape[1], coefficients.shape[1:], t + 2 if t else 1
    out, top = np.empty((J, len(rows), k or M)), top_degrees(terms, K)
    T, basis, speed = np.zeros((3, K, _STRIDE)), np.zeros((J, M)), np.zeros((t + 2, K))
    T[0, :, 0] = basis[0, 0] = 1.0
    for pair in range(len(rows)):
        row, chart, slot = rows[pair], charts[pair], np.uint32(slots[pair])
        shape = np.uint32(shapes[slot])
        for j in range(K):
            if not top[shape, j]:
                continue
            z = (project(X, row, centers, frames, chart, j) - middles[slot, j]) * scales[slot, j]
            u, slope, bend = saturate(z, linear_limit)
            before, now = 1.0, u
            for p in range(1, top[shape, j] + 1):
                T[0, j, p] = now
                before, now = now, 2 * u * now - before
            if t:
                T[1, j, 1] = 1.0
                for p in range(2, top[shape, j] + 1):
                    T[1, j, p] = 2 * (T[0, j, p - 1] + u * T[1, j, p - 1]) - T[1, j, p - 2]
                    T[2, j, p] = 2 * (2 * T[1, j, p - 1] + u * T[2, j, p - 1]) - T[2, j, p - 2]
                # Rows 0 to t - 1: u's derivatives. Then the sum of their squares, and of its second ones.
                square = 0.0
                for along in range(t):
                    rate = 0.0
                    for axis in range(D):
                        rate += frames[chart, j, axis] * directions[row, along, axis] * scales[slot, j]
                    speed[along, j] = slope * rate
                    square += rate * rate
                speed[t, j], speed[t + 1, j] = slope * slope * square, bend * square
        for term in range(1, M):
            basis[0, term] = (
                basis[0, terms[shape, term, 0]] * T[0, terms[shape, term, 1], terms[shape, term, 2]]
            )
        for term in range(1, M if t else 0):
            parent, j, p = terms[shape, term, 0], terms[shape, term, 1], terms[shape, term, 2]
            second = basis[t + 1, parent] * T[0, j, p]
            second += basis[0, parent] * (T[2, j, p] * speed[t, j] + T[1, j, p] * speed[t + 1, j])
            for along in range(t):
                first = T[1, j, p] * speed[along, j]
                basis[1 + along, term] = basis[1 + along, parent] * T[0, j, p] + basis[0, parent] * first
                second += 2 * basis[1 + along, parent] * first
            basis[t + 1, term] = second
        for order in range(J):
            for term in range(0 if k else M):
                out[order, pair, term] = basis[order, term]
            for output in range(k):
                total = 0.0
                for term in range(M):
                    total += coefficients[slot, output, term] * basis[order, term]
                out[order, pair, output] = total
    return out
