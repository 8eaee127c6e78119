"""The networks of the paper's Theorems 2 and 5, for a user's function."""

import bisect
import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .. import nn
from .._util import FloatArray, IntArray, check_counts
from ..manifolds import Geometry
from ..nn import check_size, layer_widths
from . import _cells
from ._charts import CubeChart, TangentCharts
from ._domains import Cube, Embedded, on_domain
from ._functions import as_points, value_and_gradient, values
from ._local import LocalFit

_MAX_RESOLUTION = 2**16
# Coordinates handled at a time, which bounds memory.
_BATCH = 2**18


def approximate(
    f: Callable[[Tensor], Tensor],
    domain: Any,
    smoothness: int = 3,
    resolution: int | None = None,
    *,
    budget: int | None = None,
    variant: Literal["blend", "paper"] = "blend",
    polynomials: Literal["least_squares", "taylor"] | None = None,
    radius: float | None = None,
    levels: int | None = None,
    random_state: int = 0,
) -> Approximation:
    """Construct the ConvResNet that approximates `f` and its gradient, on a cube or on a manifold.

    If `f` has `smoothness` bounded derivatives, the error in W^{s,p} falls as ``resolution^(s - smoothness)``
    for s from 0 to 1, whatever the ambient dimension. Nothing is trained.

    Parameters
    ----------
    f : callable
        Maps a float64 tensor (n, D) to (n,). It is called at points of the domain alone, is never
        differentiated, and must not change later: a cell is fitted when a point or an export needs it.
    domain : int or manifold
        The dimension of a unit cube; or a compact manifold without boundary. That is a geometry such as
        `LonLat()`, in whose own coordinates `f` and the result then work, a geomstats space, or any object
        with its methods ``random_point(n_samples)`` and ``projection(points)``.
    smoothness : int
        The order alpha, at least 2. The local polynomials have degree ``alpha - 1``.
    resolution : int, optional
        Grid intervals `N` along each axis of a chart. By default 8, or the least that `variant` allows.
    budget : int, optional
        In place of `resolution`: the most blocks times cells in a block. It buys the finest grid that fits.
    variant : {"blend", "paper"}
        "blend" fits `f` in each chart and blends the charts. "paper" fits each part of ``f = sum f rho_i``,
        which is far less accurate, and needs a resolution of at least ``8 sqrt(d)``.
    polynomials : {"least_squares", "taylor"}, optional
        By default least squares for "blend", and averaged Taylor polynomials for "paper".
    radius : float, optional
        The chart radius `r`. By default 0.24 of the estimated reach, under the paper's bound of a quarter.
    levels : int, optional
        Sawtooth levels of each square. By default ``ceil(alpha log2 N) + 8``, enough for gradients too.
    random_state : int
        Seeds the samples from which the charts are chosen.

    Examples
    --------
    >>> approximation = approximate(lambda x: torch.sin(6 * x[:, 0]), 1, smoothness=4, resolution=32)
    >>> approximation.predict([[0.25]]).round(4), approximation.predict_gradient([[0.0]]).round(1)
    (array([0.9975]), array([[6.]]))
    """
    counts = {"smoothness": smoothness, "resolution": resolution, "budget": budget, "levels": levels}
    check_counts(**{name: count for name, count in counts.items() if count is not None})
    if smoothness < 2:
        raise ValueError("smoothness must be at least 2, for the gradient to converge.")
    if resolution is not None and budget is not None:
        raise ValueError("Give resolution or budget, not both: each decides the other.")
    if variant not in ("blend", "paper"):
        raise ValueError(f"variant must be 'blend' or 'paper', got {variant!r}.")
    (domain, f), paper, rng = on_domain(domain, f), variant == "paper", np.random.default_rng(random_state)
    if radius is not None and (isinstance(domain, Cube) or not 0 < radius < math.inf):
        raise ValueError(f"radius must be a positive number, and applies to manifolds alone; got {radius!r}.")
    values(f, domain.sample(7, rng))
    local = LocalFit(domain.dim, smoothness, polynomials or ("taylor" if paper else "least_squares"))

    charts: CubeChart | TangentCharts
    if isinstance(domain, Cube):
        charts, least = CubeChart(domain), 1
    else:
        charts = TangentCharts(domain, radius or 0.24 * domain.reach, smoothness + 1 if paper else None, rng)
        least = math.ceil(8 * math.sqrt(domain.dim)) if paper else 1
    if budget is not None:
        n_cells = functools.partial(_count_cells, charts)
        if n_cells(least) > budget:
            raise ValueError(f"budget={budget} is too small: the coarsest grid has {n_cells(least):,} cells.")
        most = min(_MAX_RESOLUTION, math.ceil((budget / len(charts)) ** (1 / domain.dim) * 4 * domain.dim))
        resolution = bisect.bisect(range(most + 1), budget, lo=least, key=n_cells) - 1
    resolution = resolution or max(8, least)
    if resolution < least:
        raise ValueError(
            f"The paper's variant needs a resolution of at least {least} here, so that no cell meets the "
            f"ramp of its chart's step; got {resolution}."
        )
    if resolution > _MAX_RESOLUTION:
        raise ValueError(f"resolution={resolution} is over the limit of {_MAX_RESOLUTION:,}.")
    # A bump's slope 3N multiplies the error 2^-m of a product's slope, so values alone would ask too little.
    levels = levels or min(math.ceil(smoothness * math.log2(resolution)) + 8, 50)
    if levels > 50:
        raise ValueError(f"levels={levels} is more than the 50 that float64 can resolve.")
    return Approximation(f, charts, local, int(resolution), levels)


class Approximation:
    """The result of `approximate`: a sum over charts and grid cells of a local polynomial times a bump.

    `predict` computes, in closed form, the same piecewise linear function as `to_convresnet`. It visits only
    the cells that hold a point, so it serves at any size.

    Attributes
    ----------
    resolution, levels, n_charts, n_cells : int
        Grid intervals on an axis, sawtooth levels, charts, and cells in all charts together.
    charts : TangentCharts or CubeChart
        On a manifold, it has the `centers`, `frames` and `radius` of the charts.
    """

    def __init__(
        self, f: Any, charts: CubeChart | TangentCharts, local: LocalFit, resolution: int, levels: int
    ) -> None:
        self.charts, self.resolution, self.levels = charts, resolution, levels
        self.n_charts, self.n_cells = len(charts), _count_cells(charts, resolution)
        self._f, self._local, self._domain = f, local, charts.domain
        space = getattr(charts.domain, "space", None)
        own = (space.geometry, space.n_columns) if isinstance(space, Embedded) else None
        self._geometry, self._n_columns = own or (Geometry(), charts.domain.ambient_dim)

    def __repr__(self) -> str:
        names = "resolution", "levels", "n_charts", "n_cells"
        return f"Approximation({', '.join(f'{name}={getattr(self, name)}' for name in names)})"

    def predict(self, X: ArrayLike) -> FloatArray:
        """Return the values (n,) at `X` (n, D). They fall to zero away from the domain."""
        return np.concatenate([self._evaluate(torch.tensor(part)).numpy() for part in self._batches(X)])

    def predict_gradient(self, X: ArrayLike) -> FloatArray:
        """Return the gradient (n, D) along the domain, at its points `X` (n, D)."""
        parts = self._batches(X)
        gradients = np.concatenate(
            [self._domain.tangential(x, value_and_gradient(self._evaluate, x)[1]) for x in parts]
        )
        tangent = self._geometry.tangent(as_points(X))
        return gradients if tangent is None else (gradients[:, None] @ tangent.frame @ tangent.basis)[:, 0]

    def to_torch(self) -> torch.nn.Module:
        """Return the closed form as a float64 module, (n, D) to (n,), differentiable in the ambient space."""
        return _ClosedForm(self)

    def to_convresnet(
        self,
        n_blocks: int | None = None,
        *,
        cells_per_block: int | None = None,
        kernel_size: int | None = None,
    ) -> nn.ConvResNet:
        """Return the literal network, of embedded points. No choice of arguments changes its function.

        Parameters
        ----------
        n_blocks : int, optional
            The most blocks to share the cells among. One more block comes first, and gathers the input.
        cells_per_block : int, optional
            In place of `n_blocks`: cells side by side in a block, which set its width. 4 by default.
        kernel_size : int, optional
            Filter length, from 2 to the default `D`.
        """
        if n_blocks is not None:
            if cells_per_block is not None:
                raise ValueError("Give n_blocks or cells_per_block, not both: each decides the other.")
            check_counts(n_blocks=n_blocks)
            cells_per_block = -(-self.n_cells // n_blocks)
        group = 4 if cells_per_block is None else cells_per_block
        check_counts(cells_per_block=group)
        self._check_size(min(group, self.n_cells))

        builder = nn.NetworkBuilder(self._domain.ambient_dim, kernel_size)
        total, taken = builder.register(), builder.register()
        nodes = np.indices((self.resolution + 1,) * self._domain.dim).reshape(self._domain.dim, -1).T
        nodes = nodes[self._needed(nodes)]
        cells = np.column_stack([np.arange(self.n_cells) // len(nodes), np.tile(nodes, (self.n_charts, 1))])
        coef, scale = self._coefficients(cells)
        for start in range(0, len(cells), group):
            block = slice(start, start + group)
            terms, steps = self._layers(builder.input, taken, cells[block], coef[block])
            # A chart's step joins the running sum only when its last cell is done.
            done = cells[start, 0] + np.arange(len(steps)) < (start + group) // len(nodes)
            builder.add_block((total, scale[block] / scale.max() @ terms), (taken, done @ steps))
        return builder.compile(total * scale.max())

    def _check_size(self, group: int) -> None:
        """Scale up the layout of a single cell, before any function value is spent."""
        builder = nn.NetworkBuilder(self._domain.ambient_dim)
        cell, coef = np.zeros((1, 1 + self._domain.dim), dtype=int), np.ones((1, len(self._local.exponents)))
        one, two = (
            np.array(
                layer_widths(self._layers(builder.input, builder.register(), cell[rows], coef[rows])[0]),
                float,
            )
            for rows in ([0], [0, 0])
        )
        widths, n_blocks = one + (group - 1) * (two - one), self.n_cells / group
        remedy = (
            "Lower the resolution, or trade blocks against width. predict() and to_torch() have no limit."
        )
        check_size(n_blocks * (widths[1:] @ widths[:-1]), n_blocks * len(widths), widths.max(), remedy)

    def _layers(
        self, x: nn.Signal, taken: nn.Signal, cells: IntArray, coef: FloatArray
    ) -> tuple[nn.Signal, nn.Signal]:
        z, weight, steps = self.charts.layers(x, taken, cells[:, 0], self.levels)
        y = [self.resolution * coordinate - node for coordinate, node in zip(z, cells[:, 1:].T, strict=True)]
        return _cells.layers(y, weight, coef, self._local.exponents, self.levels), steps

    def _evaluate(self, x: Tensor) -> Tensor:
        point, chart, z, weight = self.charts.locate(x, self.levels)
        rows, nodes, factors = _cells.active_cells(z, self.resolution)
        cells, cell_of = np.unique(
            torch.column_stack([chart[rows], nodes]).numpy(), axis=0, return_inverse=True
        )
        coef, scale = self._coefficients(cells)
        y, factors = self.resolution * z[rows] - nodes, factors + [w[rows] for w in weight]
        terms = _cells.closed_form(y, factors, coef[cell_of], self._local.exponents, self.levels)
        return x.new_zeros(len(x)).index_add(0, point[rows], terms * torch.from_numpy(scale[cell_of]))

    def _coefficients(self, cells: IntArray) -> tuple[FloatArray, FloatArray]:
        """Fit `cells` (m, 1 + d), each a chart and a node. Return ``coef / scale`` (m, M) and `scale`."""
        coef = np.zeros((len(cells), len(self._local.exponents)))
        needed = np.flatnonzero(self._needed(cells[:, 1:]))
        step = max(1, _BATCH // (len(self._local.stencil) * self._domain.ambient_dim))
        for start in range(0, len(needed), step):
            part = needed[start : start + step]
            z = self._local.points(cells[part, 1:], self.resolution)
            target = self.charts.target(functools.partial(values, self._f), cells[part, 0], z)
            coef[part] = self._local.coefficients(cells[part, 1:], self.resolution, target)
        # Products need factors in [-1, 1]. A power of two divides without rounding.
        bound = np.maximum(1.1 * np.abs(coef).sum(axis=1), 1e-300)
        scale = 2.0 ** np.ceil(np.log2(bound))
        return coef / scale[:, None], scale

    def _needed(self, nodes: IntArray) -> Any:
        """Return whether each node's bump meets the disc on which its chart's function is needed."""
        return _gaps(nodes, self.resolution).sum(axis=1) < (6 * self.resolution * self.charts.extent) ** 2

    def _batches(self, X: ArrayLike) -> list[FloatArray]:
        points = self._geometry.embed(as_points(X, self._n_columns))
        return np.array_split(points, min(len(points), 1 + points.size * 2**self._domain.dim // _BATCH))


class _ClosedForm(torch.nn.Module):
    def __init__(self, approximation: Approximation) -> None:
        super().__init__()
        self.approximation = approximation
        self.embedding = nn.Embedding(approximation._geometry, approximation._n_columns)

    def forward(self, x: Tensor) -> Tensor:
        as_points(x.detach().numpy(), self.approximation._n_columns)
        return self.approximation._evaluate(self.embedding(x.double().flatten(1)))


def _gaps(nodes: IntArray, resolution: int) -> IntArray:
    """Return, axis by axis, the squared distance from the cube's middle to a bump, in sixths of a cell."""
    return np.maximum(np.abs(6 * nodes - 3 * resolution) - 4, 0) ** 2


def _count_cells(charts: CubeChart | TangentCharts, resolution: int) -> int:
    """Count the needed cells without listing them."""
    dim = charts.domain.dim
    if isinstance(charts, CubeChart):
        return (int(resolution) + 1) ** dim
    gaps = np.sort(_gaps(np.arange(resolution + 1), resolution))
    room = np.array([(6 * resolution * charts.extent) ** 2])
    counts: Any = np.ones(1)
    for _ in range(dim - 1):
        room, index = np.unique(np.maximum(np.subtract.outer(room, gaps), 0).ravel(), return_inverse=True)
        counts = np.bincount(index, np.repeat(counts, len(gaps)))
    return len(charts) * int(counts @ np.searchsorted(gaps, room))
