"""Learn the surface of a bare point cloud, by fitting the cloud to itself."""

from dataclasses import replace

import numpy as np

from ..._util import FloatArray
from ...atlas import Neighbours, cover
from ...model import MAX_DEGREE, Retraction
from ._construct import construct

_MOST_VALUES = 1_000_000  # samples times coordinates: every coordinate is an output of every chart


def learn_retraction(sites: FloatArray, dim: int, n_jobs: int | None) -> Retraction:
    """Fit the coordinates of `sites`, (n, D), as functions of `dim` tangent coordinates."""
    rng = np.random.default_rng(0)
    sites = sites[rng.permutation(len(sites)) < max(4000, _MOST_VALUES // sites.shape[1])]
    found = cover(sites, dim, None, rng, n_jobs)
    flat = [
        level._replace(charts=replace(level.charts, frames=level.charts.frames[:, :dim].copy()))
        for level in found.levels
    ]
    retraction, _ = construct(
        sites, sites, np.ones(len(sites)), found._replace(levels=flat), MAX_DEGREE, n_jobs=n_jobs
    )
    return Retraction(retraction, Neighbours(flat[0].charts.centers), flat[0].charts.frames)
