"""A network's training set, and the settings of the descent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._util import FloatArray, IntArray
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
    """How to train an ensemble."""

    architecture: Architecture
    steps: int
    rate: float
    folds: int  # networks in a chart's ensemble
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
    bounds: FloatArray  # (G, 2, k)
    folds: IntArray  # (G, m)


def joined(records: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Concatenate each field of some records of arrays."""
    return [np.concatenate(arrays) for arrays in zip(*records, strict=True)]
