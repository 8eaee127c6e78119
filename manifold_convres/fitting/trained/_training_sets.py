"""A network's training set, and the settings of the descent."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._util import FloatArray, IntArray
from ...atlas import Neighbours, monomials, principal_axes
from ...model import Architecture
from .._samples import Samples

CHECK_EVERY = 10  # steps between looks at the held-out loss


@dataclass
class Training:
    """The samples to learn, and what the user has settled."""

    samples: Samples
    architecture: dict[str, int]  # the fields of `Architecture` that are set
    labels: bool  # whether the targets are classes, which need a border but no steep, level sides
    device: str
    rng: np.random.Generator
    n_jobs: int | None
    verbose: bool
    history: list[FloatArray]  # for each trained level, its mean training and held-out loss, (checks, 2)


class Settings(NamedTuple):
    """How to train."""

    architecture: Architecture
    steps: int
    rate: float
    folds: int  # networks in a chart's ensemble
    smooth: bool = False  # the targets are free of noise, so the trend and the readout can be solved for
    rotated: bool = False  # see `Adam`
    huber: float = np.inf  # errors beyond this many standard deviations of the targets pull no harder


class Schedule(NamedTuple):
    """How to train a wide chart."""

    architecture: Architecture
    taps: IntArray | None  # as in `Networks`; without them, the first filter spans all columns
    steps: int
    labels: bool  # whether the targets are +1 and -1, under the squared hinge loss
    placed: bool = False  # whether each row of the last block has readout weights of its own


class Batch(NamedTuple):
    """`m` points in each of `G` charts, in float32. Points of no mass are padding."""

    z: FloatArray  # (G, m, K)
    Y: FloatArray  # (G, m, k)
    mass: FloatArray  # (G, m)
    folds: IntArray  # (G, m)
    bounds: FloatArray  # (G, 2, k)


class TrainingSet(NamedTuple):
    """A `Batch`, and the maps ``z = axes @ (x - origin)`` that gave its coordinates."""

    origins: FloatArray
    axes: FloatArray
    batch: Batch

    @classmethod
    def of(
        cls,
        points: FloatArray,
        frames: FloatArray,
        Y: FloatArray,
        mass: FloatArray,
        folds: IntArray,
        room: float,
    ) -> "TrainingSet":
        """Centre and scale `points`, (G, m, D), in `frames`. `room` widens the bounds beyond `Y`."""
        origins = np.full(points.shape[1], 1 / points.shape[1]) @ points
        z = (points - origins[:, None]) @ frames.mT
        size = np.sqrt(np.einsum("GmK,GmK->G", z, z) / (2 * z.shape[1]))[:, None, None] + 1e-300
        low, high = Y.min(axis=1), Y.max(axis=1)
        bounds = np.stack([low - room * (high - low), high + room * (high - low)], axis=1)
        z, Y, mass, bounds = (a.astype(np.float32) for a in (z / size, Y, mass, bounds))
        return cls(origins, frames / size, Batch(z, Y, mass, folds.astype(np.int8), bounds))


def points_around(
    neighbours: Neighbours, sites: IntArray, dim: int, count: int, rng: np.random.Generator
) -> FloatArray:
    """Return each site and then random points of the manifold near it, (sites, count, D).

    They lie on the quadric through the site that fits its neighbours. Points on chords would lie beside the
    manifold, where the constructed charts have no data.
    """
    X = neighbours.X
    k = min(len(X) - 1, 2 * monomials(np.zeros(dim))[1:].size + 2 * (dim == 1))
    distances, found = neighbours.nearest(X[sites], k + 1)
    reach = distances[:, min(k, 5 * dim // 2), None, None] + 1e-300
    nearness = 1 / (1 + (distances[:, 1:, None] / reach) ** 2)
    offsets = (X[found[:, 1:]] - X[sites, None]) / reach
    design = nearness * monomials(offsets @ principal_axes(nearness * offsets, dim).mT)[..., 1:]
    gram = design.mT @ design + 1e-4 * np.eye(design.shape[2])
    quadric = np.linalg.solve(gram, design.mT @ (nearness * offsets))
    # The first `dim` coordinates of a point on the sphere in dim + 2 dimensions are uniform in the ball.
    steps = rng.normal(size=(len(sites), count, dim + 2))
    steps = steps[..., :dim] / np.sqrt(np.einsum("scd,scd->sc", steps, steps))[..., None]
    steps[:, 0] = 0
    return X[sites, None] + reach * (monomials(steps)[..., 1:] @ quadric)
