"""The local polynomials that constructed charts realise, and the one kernel that evaluates them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._util import FloatArray, IntArray, inlined, kernel, leaf
from .._util.lanes import LANES, get, load, on_stack, put, spread, transpose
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
    def constant(cls, values: FloatArray, K: int) -> Polynomials:
        """Return polynomials of `K` coordinates that equal `values`, of shape (A, k)."""
        unused, terms = np.zeros((len(values), K)), np.zeros((1, 1, 3), np.uint16)
        return cls(unused, unused, 0.0, terms, np.zeros(len(values), np.int64), values[..., None].copy())

    def __getitem__(self, slots: IntArray) -> Polynomials:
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
        (k, M), t = self.coefficients.shape[1:], along.shape[1]
        if M == 1 and k and not t:
            return self.coefficients[..., 0].take(slots, axis=0)[None]
        out = np.empty((t + 2 if t else 1, len(rows), k or M))
        _evaluate(out, (X, along, rows, which, slots, charts.centers, charts.frames), self._arrays)
        return out

    @cached_property
    def _arrays(self) -> tuple[Any, ...]:
        """The fields, and their `_extents`."""
        own = self.middles, self.scales, self.linear_limit, self.terms, self.shapes, self.coefficients
        return *own, *_extents(self.terms, self.shapes, self.coefficients, self.scales.shape[1])

    def terms_at(self, *pairs: Any) -> FloatArray:
        """Return the jets, (J, pairs, M), of the terms themselves, for the arguments of `jets`."""
        return replace(self, coefficients=self.coefficients[:, :0].copy()).jets(*pairs)


@leaf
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


@leaf
def project(X: FloatArray, row: int, centers: FloatArray, frames: FloatArray, chart: int, j: int) -> float:
    """Return the distance of a point from a chart's centre along axis `j` of its frame."""
    total = 0.0
    for axis in range(X.shape[1]):
        total += frames[chart, j, axis] * (X[row, axis] - centers[chart, axis])
    return total


@kernel
def _extents(
    terms: IntArray, shapes: IntArray, coefficients: FloatArray, K: int
) -> tuple[IntArray, IntArray]:
    """Return the highest degree, (S, K), of each coordinate in each set of terms, and its used length."""
    top, counts = np.zeros((len(terms), K), np.int64), np.ones(len(terms), np.int64)
    for shape, term in np.ndindex(terms.shape[:2]):
        j, p = terms[shape, term, 1], terms[shape, term, 2]
        top[shape, j], counts[shape] = max(top[shape, j], p), term + 1 if p else counts[shape]
    for slot, output in np.ndindex(coefficients.shape[:2]):
        for term in range(counts[shapes[slot]], terms.shape[1]):
            if coefficients[slot, output, term]:
                counts[shapes[slot]] = term + 1
    return top, counts


@kernel
def _evaluate(out: FloatArray, pairs: Any, polynomials: Any) -> None:
    """Evaluate the pairs in groups that share their terms, with one pair in each lane."""
    J, K, (S, M, _) = len(out), polynomials[1].shape[1], polynomials[3].shape
    room = np.empty((min(J, 3), K * _STRIDE, LANES)), np.empty((K, J, LANES)), np.empty((J, M, LANES))
    _in_groups(out, pairs, polynomials, np.empty((S, LANES), np.int64), np.zeros(S, np.int64), room)


@leaf
def _in_groups(
    out: FloatArray, pairs: Any, polynomials: Any, groups: IntArray, counts: IntArray, room: Any
) -> None:
    slots, shapes, (T, speeds, basis) = pairs[4], polynomials[4], room
    for step in range(len(slots) + len(groups)):
        shape = shapes[slots[step]] if step < len(slots) else step - len(slots)
        if step < len(slots):
            groups[shape, counts[shape]] = step
            counts[shape] += 1
        if counts[shape] == LANES or (step >= len(slots) and counts[shape]):
            group, counts[shape] = groups[shape, : counts[shape]], 0
            _factors(T, speeds, group, shape, pairs, polynomials)
            _terms(basis, T, speeds, polynomials[3][shape, : polynomials[7][shape]])
            _combine(out, basis[:, : polynomials[7][shape]], group, slots, polynomials[5])


@inlined
def _factors(
    T: FloatArray, speeds: FloatArray, group: IntArray, shape: int, pairs: Any, polynomials: Any
) -> None:
    """Write each T_p(u_j), and its derivatives in u. `speeds` gets u's, their squares' sum, and its bend."""
    (X, directions, rows, charts, slots, centers, frames), t = pairs, pairs[1].shape[1]
    middles, scales, linear_limit, _, _, _, top, _ = polynomials
    for j in range(scales.shape[1]):
        at, speed = j * _STRIDE, speeds[j]
        for order in range(len(speed)):
            put(speed, order, 0.0)
        put(T[0], at + 1, 0.0)
        for r, pair in enumerate(group[: LANES * (top[shape, j] > 0)]):
            row, chart, slot = np.uint32(rows[pair]), np.uint32(charts[pair]), np.uint32(slots[pair])
            z = (project(X, row, centers, frames, chart, j) - middles[slot, j]) * scales[slot, j]
            T[0, at + 1, r], slope, bend = saturate(z, linear_limit)
            square = 0.0
            for along in range(t):
                rate = 0.0
                for axis in range(X.shape[1]):
                    rate += frames[chart, j, axis] * directions[row, along, axis] * scales[slot, j]
                speed[along, r], square = slope * rate, square + rate * rate
            if t:
                speed[t, r], speed[t + 1, r] = slope * slope * square, bend * square
        twice = 2 * get(T[0], at + 1)
        for order in range(len(T)):
            put(T[order], at, 1.0 * (order == 0))
            before, now = (spread(0.0), spread(1.0 * (order == 1))) if order else (spread(1.0), twice / 2)
            for p in range(1, top[shape, j] + 1):
                put(T[order], at + p, now)
                before, now = now, twice * now - before
                if order:
                    now += 2 * order * get(T[order - 1], at + p)


@inlined
def _terms(basis: FloatArray, T: FloatArray, speeds: FloatArray, terms: IntArray) -> None:
    t = len(basis) - 2
    for order in range(len(basis)):
        put(basis[order], 0, 1.0 * (order == 0))
    for term in range(1, len(terms)):
        parent, j = terms[term, 0], terms[term, 1]
        at = j * _STRIDE + terms[term, 2]
        before, factor = get(basis[0], parent), get(T[0], at)
        put(basis[0], term, before * factor)
        if t > 0:
            slope, speed = get(T[1], at), speeds[j]
            second = get(basis[t + 1], parent) * factor
            second += before * (get(T[2], at) * get(speed, t) + slope * get(speed, t + 1))
            for along in range(t):
                first, earlier = slope * get(speed, along), get(basis[1 + along], parent)
                put(basis[1 + along], term, earlier * factor + before * first)
                second += 2 * earlier * first
            put(basis[t + 1], term, second)


@leaf
def _combine(
    out: FloatArray, basis: FloatArray, group: IntArray, slots: IntArray, coefficients: FloatArray
) -> None:
    (J, M, _), k, sums = basis.shape, coefficients.shape[1], on_stack(len(basis))
    tile = on_stack(LANES)
    for output in range(k):
        for order in range(J):
            put(sums, order, 0.0)
        for first in range(0, M, LANES):
            for r in range(LANES):
                put(
                    tile,
                    r,
                    load(coefficients[np.uint32(slots[group[min(r, len(group) - 1)]]), output], first),
                )
            transpose(tile)
            for order in range(J):
                part = spread(0.0)
                for r in range(LANES):
                    if first + r < M:
                        part += get(tile, r) * get(basis[order], first + r)
                put(sums, order, get(sums, order) + part)
        for order in range(J):
            for r, pair in enumerate(group):
                out[order, pair, output] = sums[order, r]
    for order in range(0 if k else J):
        for r, pair in enumerate(group):
            for term in range(out.shape[2]):
                out[order, pair, term] = basis[order, term, r] if term < M else 0.0
