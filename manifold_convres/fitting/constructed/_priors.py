"""Which terms a chart gets, and how large each coefficient is expected to be.

The penalty is a Matern prior on the function, written in the Chebyshev basis. A Matern kernel is a mixture
of Gaussian kernels, and those factor over coordinates. So one table, of the variance of a Chebyshev
coefficient under a Gaussian kernel of each length, serves any number of coordinates of any widths.

Lengths and widths are counted in steps of a half octave from the chart's widest coordinate.
"""

import heapq
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from ..._util import FloatArray, IntArray, kernel
from ...model import MAX_DEGREE, saturate

#: The coordinate maps on offer: the linear_limit of `saturate`, and the coordinate of the outermost sample.
#: The first leaves polynomials exact. The second spreads their resolution evenly, which suits rough data.
COORDINATE_MAPS = ((0.95, 0.95), (0.0, 1.35))
SMOOTHNESS = (0.5, 1.0, 1.5, 2.5, 5.0, 12.0, 1000.0)
THINNEST = 24  # steps; a coordinate that is thinner still is not used
_STEPS = np.arange(-16, 15)  # half-width over length, of the Gaussian kernels


class Prior(NamedTuple):
    """A Matern kernel: an index into `SMOOTHNESS`, and the steps from its length up to the half-width."""

    smoothness: int
    steps: int

    @property
    def is_rough(self) -> bool:
        return SMOOTHNESS[self.smoothness] < 2

    def neighbours(self) -> list["Prior"]:
        """The next shorter, longer, rougher and smoother kernels."""
        nu, steps = self
        stride = 1 if nu > 3 else 2
        near = [(nu, steps + stride), (nu, steps - stride), (nu + 1, steps), (nu - 1, steps)]
        return [Prior(*p) for p in near if 0 <= p[0] < len(SMOOTHNESS) and -14 <= p[1] <= 9]

    def widened(self, steps: float) -> "Prior":
        """The same kernel on a wider chart."""
        return Prior(self.smoothness, min(self.steps + round(steps), 9))

    def mixture(self) -> FloatArray:
        """The weight of each Gaussian kernel: squared lengths follow a gamma distribution."""
        nu, log_square = SMOOTHNESS[self.smoothness], (self.steps - _STEPS) * np.log(2)
        return np.exp(nu * (log_square - np.exp(log_square) + 1))


@lru_cache(4096)
def choose_terms(shape: tuple[int, ...], count: int, degree: int) -> IntArray:
    """Return the `count` terms, (count, 3), of lowest total degree, where thin coordinates weigh more.

    If `degree` allows fewer, the rest repeat the constant.
    """
    weights = [1 + steps / 2 for steps in shape if steps < THINNEST]
    terms, costs, degrees = [(0, 0, 0)], [0.0], [0]
    waiting = [(weights[0], 0, 0, 1)] if weights and degree else []
    while waiting and len(terms) < count:
        cost, parent, j, p = heapq.heappop(waiting)
        terms.append((parent, j, p))
        costs.append(cost)
        degrees.append(degrees[parent] + p)
        # Each product of factors is reached in one way only, and never before a cheaper one.
        following = [(parent, j, p + 1), (len(terms) - 1, j + 1, 1), *[(parent, j + 1, 1)] * (p == 1)]
        for parent, j, p in following:
            if j < len(weights) and p <= MAX_DEGREE and degrees[parent] + p <= degree:
                heapq.heappush(waiting, (costs[parent] + p * weights[j], parent, j, p))
    return np.array(terms + [(0, 0, 0)] * (count - len(terms)), dtype=np.uint16)


def deviations(terms: IntArray, shapes: IntArray, priors: list[Prior], coordinate_map: int) -> FloatArray:
    """Return the prior standard deviations, (S, priors, M - 1), of all terms but the constant."""
    mixtures = np.array([prior.mixture() for prior in priors])
    variances = mixtures @ _term_variances(terms, shapes, _gaussian_variances(coordinate_map))[:, 1:].mT
    return np.sqrt(variances / (variances.sum(axis=2, keepdims=True) + 1e-300))


@cache
def _gaussian_variances(coordinate_map: int) -> FloatArray:
    """Return variances, (degree, steps): a wave's squared coefficients, averaged over the spectrum."""
    linear_limit, edge = COORDINATE_MAPS[coordinate_map]
    angles = (np.arange(256) + 0.5) * np.pi / 256
    t = np.linspace(-edge, edge, 513)
    z = (
        np.cos(angles) / edge
        if linear_limit
        else np.interp(np.cos(angles), [saturate(v, linear_limit)[0] for v in t], t / edge)
    )
    transform = np.cos(np.outer(np.arange(MAX_DEGREE + 1), angles)) / 128
    transform[0] /= 2
    frequencies = 2 ** np.arange(-27, 7.5, 1 / 12)
    phases = np.outer(z, frequencies)
    power = (transform @ np.cos(phases)) ** 2 + (transform @ np.sin(phases)) ** 2
    ratio = frequencies[:, None] / 2 ** (np.arange(_STEPS[0] - THINNEST, _STEPS[-1] + 1) / 2)
    return power @ (ratio * np.exp(-(ratio**2) / 2)) * np.sqrt(2 / np.pi) * np.log(2) / 12


@kernel
def _term_variances(terms: IntArray, shapes: IntArray, table: FloatArray) -> FloatArray:
    kernels = table.shape[1] - THINNEST
    out = np.ones((*terms.shape[:2], kernels))
    for s in range(len(terms)):
        for j in range(shapes.shape[1]):
            for m in range(kernels):
                out[s, 0, m] *= table[0, m + THINNEST - shapes[s, j]]
        for term in range(1, terms.shape[1]):
            parent, p = terms[s, term, 0], terms[s, term, 2]
            shift = THINNEST - shapes[s, terms[s, term, 1]]
            for m in range(kernels):
                out[s, term, m] = out[s, parent, m] * table[p, m + shift] / table[0, m + shift] * (p > 0)
    return out
