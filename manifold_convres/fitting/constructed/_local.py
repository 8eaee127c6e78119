"""Some charts of one level, with their samples, coordinate boxes and terms."""

import numpy as np

from ..._util import FloatArray
from ...model import Polynomials
from .._samples import Members
from ._least_squares import Block, extents
from ._priors import COORDINATE_MAPS, THINNEST, choose_terms


class Design:
    """The box that each chart's polynomial lives on, and the terms that suit the box's shape."""

    def __init__(self, patches: Members, n_terms: int, degree: int, dim: int) -> None:
        self.patches, self.n_terms, charts = patches, n_terms, patches.charts
        low, high = extents(patches.samples.X, patches.members, patches.starts, charts.centers, charts.frames)
        # The polynomial should carry on past the samples at a boundary, and in many dimensions, where
        # most new points are outermost in some coordinate.
        room = np.minimum(np.clip(0.25 + 0.15 * dim, 1, 1.6) * (high - low) / 2, charts.radii[:, None] / 2)
        low, high = np.minimum(low, -room), np.maximum(high, room)
        self.middles, self.widths = (low + high) / 2, (high - low) / 2
        with np.errstate(divide="ignore", invalid="ignore"):
            steps = 2 * np.log2(self.widths.max(axis=1, keepdims=True) / self.widths)
        # Coarser steps for thin coordinates keep the number of distinct shapes small.
        steps = np.fmin(np.where(steps < 3, steps.round(), 2 * (steps / 2).round()), THINNEST)
        self.widths[steps == THINNEST] = np.inf
        rising = np.ascontiguousarray(np.minimum.accumulate(steps[:, ::-1], axis=1)[:, ::-1], dtype=np.uint8)
        _, first, self.shapes = np.unique(rising.view(f"S{rising.shape[1]}")[:, 0], True, True)
        self.steps = rising[first].astype(np.int64)
        terms = np.array([choose_terms(tuple(shape), n_terms, degree) for shape in self.steps.tolist()])
        self.terms = terms[:, : max(2, 1 + np.count_nonzero(terms.any(axis=(0, 2))))].copy()

    def block(self, part: slice, coordinate_map: int) -> Block:
        """Return what the kernels need to fit a stretch of the charts."""
        patches, (linear_limit, edge) = self.patches, COORDINATE_MAPS[coordinate_map]
        starts = patches.starts[part.start : part.stop + 1]
        X, Y, weights = patches.samples
        return Block(
            X, Y, weights, patches.members[starts[0] : starts[-1]], starts - starts[0],
            patches.charts.centers[part], patches.charts.frames[part],
            self.middles[part], edge / self.widths[part], self.shapes[part], self.terms, linear_limit,
        )  # fmt: skip

    def polynomials(self, coordinate_map: int, coefficients: FloatArray) -> Polynomials:
        linear_limit, edge = COORDINATE_MAPS[coordinate_map]
        return Polynomials(
            self.middles, edge / self.widths, linear_limit, self.terms, self.shapes, coefficients
        )
