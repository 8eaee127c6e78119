"""Symbolic vectors: affine functions of ReLU units, from which the builder lays out layers."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._util import FloatArray

_serials = itertools.count()


class Units:
    """A group of neurons, ``relu(source)``; with no source, channels of the state that a block reads."""

    def __init__(self, size: int, source: Signal | None = None) -> None:
        self.size = size
        self.source = source
        self.depth: int = 0 if source is None else 1 + max((units.depth for units in source.terms), default=0)
        self.serial = next(_serials)


class Signal:
    """A vector that a network computes for each point: ``sum(matrix @ units) + bias``.

    Affine operations cost no layer, and are written as for a numpy vector: ``matrix @ signal``, ``+``, ``-``,
    indexing, and ``*`` or ``/`` by constants. A signal of length one broadcasts.
    """

    # Makes numpy hand `array @ signal` and `array * signal` to the methods below.
    __array_ufunc__ = None

    def __init__(self, terms: dict[Units, FloatArray], bias: FloatArray) -> None:
        self.terms = terms
        self.bias = bias

    def __len__(self) -> int:
        return len(self.bias)

    def __getitem__(self, index: slice | ArrayLike) -> Signal:
        rows = np.atleast_1d(np.arange(len(self))[index if isinstance(index, slice) else np.asarray(index)])
        return _pruned({units: matrix[rows] for units, matrix in self.terms.items()}, self.bias[rows])

    def __rmatmul__(self, left: ArrayLike) -> Signal:
        left = np.atleast_2d(np.asarray(left, dtype=float))
        return _pruned({units: left @ matrix for units, matrix in self.terms.items()}, left @ self.bias)

    def __add__(self, other: Signal | ArrayLike) -> Signal:
        other = other if isinstance(other, Signal) else constant(other)
        bias = self.bias + other.bias
        terms: dict[Units, FloatArray] = {}
        for units, matrix in (*self.terms.items(), *other.terms.items()):
            terms[units] = terms.get(units, np.zeros((len(bias), 1))) + matrix
        return Signal(terms, bias)

    def __mul__(self, factor: ArrayLike) -> Signal:
        factor = np.atleast_1d(np.asarray(factor, dtype=float))
        terms = {units: factor[:, None] * matrix for units, matrix in self.terms.items()}
        return Signal(terms, factor * self.bias)

    def __radd__(self, other: ArrayLike) -> Signal:
        return self + other

    def __rmul__(self, factor: ArrayLike) -> Signal:
        return self * factor

    def __truediv__(self, divisor: ArrayLike) -> Signal:
        return self * (1 / np.asarray(divisor, dtype=float))

    def __neg__(self) -> Signal:
        return self * -1

    def __sub__(self, other: Signal | ArrayLike) -> Signal:
        return self + -(other if isinstance(other, Signal) else constant(other))

    def __rsub__(self, other: ArrayLike) -> Signal:
        return -self + other

    def sum(self) -> Signal:
        """Return the sum of the entries, as a signal of length one."""
        return self.__rmatmul__(np.ones(len(self)))


def _pruned(terms: dict[Units, FloatArray], bias: FloatArray) -> Signal:
    # An all-zero term would make the signal wait for units that it does not read.
    return Signal({units: matrix for units, matrix in terms.items() if matrix.any()}, bias)


def constant(values: ArrayLike) -> Signal:
    """Return the signal that has the same `values` at every point."""
    return Signal({}, np.atleast_1d(np.asarray(values, dtype=float)))


def concatenate(signals: Sequence[Signal]) -> Signal:
    """Return the signals end to end."""
    bias = np.concatenate([signal.bias for signal in signals])
    terms: dict[Units, FloatArray] = {}
    start = 0
    for signal in signals:
        for units, matrix in signal.terms.items():
            if units not in terms:
                terms[units] = np.zeros((len(bias), units.size))
            terms[units][start : start + len(signal)] = matrix
        start += len(signal)
    return Signal(terms, bias)


def relu(signal: Signal, then: Sequence[tuple[FloatArray, FloatArray]] = ()) -> Signal:
    """Return ``max(signal, 0)``, which costs one layer.

    Parameters
    ----------
    signal : Signal
    then : sequence of (weight, bias)
        Dense layers ``h -> relu(weight @ h + bias)`` to apply to the result, one after the other.
    """
    units = Units(len(signal), signal)
    for weight, bias in then:
        units = Units(len(bias), Signal({units: weight}, bias))
    return Signal({units: np.eye(units.size)}, np.zeros(units.size))
