"""Learn the surface of a bare point cloud, by fitting the cloud to itself."""

import numpy as np

from ..._util import FloatArray
from ...atlas import FINEST, Neighbours, SampleTree, principal_axes
from ...atlas.surface import noise_thinning
from ...model import Retraction
from .._samples import Samples
from ._construct import construct
from ._options import Options

_MOST_VALUES = 1_000_000  # samples times coordinates: every coordinate is an output of every chart
_MOST_COORDINATES = 128


def learn_retraction(sites: FloatArray, dim: int, n_jobs: int | None) -> Retraction:
    """Fit the coordinates of `sites`, (n, D), as functions of `dim` tangent coordinates."""
    rng, origin = np.random.default_rng(0), sites[len(sites) // 2]
    some = sites[:: 1 + len(sites) // 2000] - origin
    axes = np.eye(sites.shape[1])
    if len(axes) > 8:
        # A wide cloud often spans far fewer directions than it has columns.
        axes = principal_axes(some[None], min(*some.shape, _MOST_COORDINATES))[0]
        spread = np.abs(some @ axes.T).max(axis=0)
        axes = axes[: max(dim, np.count_nonzero(spread > 1e-9 * spread[0]))].copy()
    points = (sites[rng.permutation(len(sites)) < max(4000, _MOST_VALUES // len(axes))] - origin) @ axes.T
    smallest = FINEST * (thinning := noise_thinning(points, dim)) * (thinning > 1)
    options = Options(dim, graph=True, isolated=True, smallest=smallest, n_jobs=n_jobs)
    (fit,) = construct(Samples(points, points, np.ones(len(points))), SampleTree.build(points), options)
    patches = fit.cover.around_samples()
    centers = Neighbours(patches.centers + fit.model.origin)
    return Retraction(origin, axes, fit.model, centers, patches.axes[:, :dim], points)
