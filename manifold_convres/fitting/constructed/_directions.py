"""Let each hard chart find its own direction: a real field's errors lie along its ridges and trenches.

Copies of the most frequent component, each stretched along one direction, join the mixture. They cost several
times a chart's usual work, so they are tried only in the few charts that hold most of the error.
"""

import numpy as np

from ..._util import on_threads
from ._mixture import Components, score
from ._observations import Block
from ._posterior import Noise

_STRETCH, _DIRECTIONS = 2.3, 6  # on the geoid and on topography, stronger or more of them gain little
_ODDS = 2.0  # on some direction, against none
_FAVOURED = 1.5  # the likelihood ratio that a tenth of the harder probes must reach


def with_directions(
    own: Components, probes: list[Block], noise: Noise, share: float, n_jobs: int | None
) -> Components:
    """Add the directions, for this `share` of charts like the `probes`, if some of those call for one."""
    angles, top = np.pi * np.arange(S := _DIRECTIONS) / S, own.log_frequencies.argmax()
    along = np.array([np.outer(axis, axis) for axis in np.c_[np.cos(angles), np.sin(angles)]])
    shears, copies = (along + _STRETCH * (np.eye(2) - along)) / np.sqrt(_STRETCH), np.full(S, top)
    rivals = own.variograms, own.which[np.r_[top, copies]], np.r_[own.shears[:1], shears], own.ridges[[top]]
    losses = np.concatenate(on_threads(score, [(block, *rivals, noise) for block in probes], n_jobs))[..., 0]
    counts = np.concatenate([np.diff(block.starts) + block.nearby for block in probes])
    hardness = losses[..., 0].mean(axis=1) / counts.clip(1)
    harder = losses[hardness >= np.median(hardness)]
    ratios = np.exp(np.minimum(harder[..., :1] - harder[..., 1:], 5)).mean(axis=2)
    # Most charts have no direction even in a field of ridges, so the mean over a few probes would say little.
    if not np.quantile(ratios, 0.9) > _FAVOURED:
        return own
    return own._replace(
        which=np.r_[own.which, own.which[copies]],
        ridges=np.r_[own.ridges, own.ridges[copies]],
        log_frequencies=np.r_[own.log_frequencies, np.full(S, np.log(_ODDS / S))],
        local=np.r_[own.local, np.ones(S)],
        shears=np.r_[own.shears, shears],
        hardness=float(np.quantile(hardness, 1 - share)),
    )
