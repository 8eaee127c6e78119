"""Charts beside a discontinuity that do not look across it.

A chart also observes distant samples, so polynomials ring far from a jump. These observe only their own.
"""

from dataclasses import replace

import numpy as np

from ..._util import BoolArray, FloatArray, IntArray
from ...atlas import SOFT_EDGE, Patches, evenly, normaliser
from ...model import Level
from ._levels import Fit, LevelSolver
from ._prior import SMOOTH

_GAIN = 0.1  # of the squared error: a chart that the discontinuity crosses gains nothing like this


def one_sided_charts(
    solver: LevelSolver, broken: IntArray, levels: list[Level], residuals: FloatArray
) -> tuple[list[Level], FloatArray]:
    """Put such charts before `levels` where they gain much. Return all levels and held-out residuals.

    Those charts of the solver's cover that are `broken` give way to many, of which some stop just short.
    """
    (X, _, weights), cover = solver.samples, solver.cover
    isolated = replace(solver.options, isolated=True)
    solver = replace(solver, prior=solver.prior._replace(logs=SMOOTH), options=isolated)
    beside = np.unique(cover.balls.neighbours[broken])
    patches = Patches.concatenate([cover.around_samples(), cover.at(X[beside[::2]])])
    solver.tune(probes := patches.take(evenly(np.arange(len(patches.gaps)), solver.n_probes)))

    def gains(fit: Fit) -> BoolArray:
        new, old = (
            np.array(
                [np.bincount(fit.owners, weights[fit.rows] * e**2, len(fit.patches.gaps)) for e in errors.T]
            )
            for errors in (fit.held_out[:, 0], residuals[fit.rows])
        )
        return np.logical_and((new < _GAIN * old).any(axis=0), (new <= old + 1e-24).all(axis=0))

    if not (gains(solver.fit(probes)).any() and (gaining := gains(fit := solver.fit(patches))).any()):
        return levels, residuals
    kept, (total, sums) = np.flatnonzero(gaining), fit.sums(len(X), np.where(gaining, 1.0, 0.0))
    level = Level(patches.charts(SOFT_EDGE)[kept], np.ones(len(kept)), fit.means[kept])
    q = normaliser(total, SOFT_EDGE)[0][:, None]
    return [level, *levels], q * sums[:, 0] + (1 - q * total[:, None]) * residuals
