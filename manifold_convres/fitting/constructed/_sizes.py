"""How large charts should be. Large ones average noise away, and small ones resolve detail.

Each question is put to a few probes, so a level that does not pay is never built.
"""

import numpy as np

from ..._util import BoolArray, FloatArray
from ...atlas import FEW_COLUMNS, Cover, Patches, evenly
from .._samples import Samples
from ._levels import Fit, LevelSolver

_EXACT = 1e-9  # of the range of the targets: no other size could do usefully better
_FEW = 500  # samples, for which one chart of them all is cheap
_MOST_SAMPLES = 5000  # in an r/2 ball; more would only lower noise that is already averaged out


def select_size(solvers: list[LevelSolver]) -> list[LevelSolver]:
    """Return the solvers, tuned, up to that of the largest charts that pay. The second is tried first."""
    top, whole = min(1, len(solvers) - 1), solvers[-1]
    solvers[top].tune(solvers[top].probes)
    solvers[0].mixture = solvers[top].mixture
    # Held-out samples cannot rank exact fits. One polynomial that is exact is the safest between the samples.
    cheap = whole.cover.size < _FEW or (whole.cover.size < 10 * _FEW and _is_affine(whole.samples))
    if top < len(solvers) - 1 and cheap and _error(solvers[top]) < 1e-5:
        whole.tune(whole.probes, solvers[top].mixture)
        if _error(whole) < (1e-6 if whole.cover.size >= _FEW else 1e-7):
            return [whole]
    for solver in solvers[2:]:
        if solver.cover.size > _MOST_SAMPLES or _suffices(solvers[top]):
            break
        solver.tune(solver.probes, solvers[top].mixture)
        if not _pays(solvers[top], solver):
            break
        top += 1
    return solvers[: top + 1]


def promising(solver: LevelSolver, finest: Cover, residuals: FloatArray) -> BoolArray:
    """Return the samples around which a finer level may improve on `residuals`, and tune it for them."""
    (X, _, weights), needed = solver.samples, 0.03 + 0.15 * solver.costliness
    seeds = np.zeros(len(X), bool)
    if np.sqrt(np.mean(residuals**2)) < _EXACT * 10**solver.costliness:
        return seeds
    rows = finest.balls.neighbours
    # A finer level can double the time of a fit, so a large one must be surer of its gain.
    doubt = 0.7 + 0.8 * solver.costliness
    squares = np.stack([(column**2 * weights)[rows].mean(axis=1) for column in residuals.T], axis=1)
    excess = (squares / (np.median(squares, axis=0) + _EXACT**2)).max(axis=1)
    seeds[:] = _gain(solver.trial, residuals, doubt) > needed
    # Noise alone makes a mean of 36 squares 2.5 times its median less than once in a million times.
    if len(worst := np.argsort(-excess)[: np.count_nonzero(excess > 2.5)]):
        # Probes are drawn in proportion to the squared error that they stand for.
        count, shares = (solver.n_probes + 1) // 2, excess[worst].cumsum() / excess.sum()
        picked = worst[np.unique(shares.searchsorted((np.arange(count) + 0.5) / count * shares[-1]))]
        probes = solver.cover.at(X[rows[picked, 0]])
        solver.tune(Patches.concatenate([probes, solver.probes.take(slice(None, None, 2))]), solver.mixture)
        seeds[rows[worst]] |= _gain(solver.fit(probes), residuals, doubt) * max(shares[-1], 0.5) > needed
    return seeds


def _suffices(solver: LevelSolver) -> bool:
    """Whether larger charts cannot help: the fit is exact, or the function is rough and has little noise."""
    _, log_variances, log_latent = solver.trial.held_out.transpose(1, 0, 2)
    rough = solver.mixture.smoothness < 2.5 and np.exp(log_latent - log_variances).mean() > 0.7
    return bool(rough or _error(solver) < _EXACT)


def _error(solver: LevelSolver) -> float:
    return float(np.sqrt(np.mean(solver.trial.held_out[:, 0] ** 2)))


def _is_affine(samples: Samples) -> bool:
    X, Y = (evenly(array, _FEW) - array.mean(axis=0) for array in samples[:2])
    return X.shape[1] <= FEW_COLUMNS and bool(np.abs(X @ np.linalg.lstsq(X, Y)[0] - Y).max() < _EXACT)


def _pays(finer: LevelSolver, coarser: LevelSolver) -> bool:
    """Whether larger charts predict held-out samples better, or as well and with less posterior variance."""
    X, large = finer.samples.X, coarser.trial
    count = np.clip(
        4 * len(coarser.probes.gaps), finer.n_probes, finer.n_probes * (1 + (finer.cover.size > 100))
    )
    if not len(centers := X[evenly(large.rows[large.bumps > 0.1], count)]):
        return False
    small, (total, sums) = finer.fit(probes := finer.cover.at(centers)), large.sums(len(X))
    pairs = total[small.rows] > 0.01
    rows, w = small.rows[pairs], np.sqrt(small.bumps * total[small.rows].clip(max=1))[pairs]
    fine, coarse = small.held_out[pairs], sums[rows] / total[rows, None, None]
    # Large misses count for less than their square, as finer charts can mend the few places that have them.
    unit = 3.0 * (
        np.exp(np.maximum(fine[:, 1], coarse[:, 1])) + 0.1 * np.mean(fine[:, 0] ** 2, axis=0) + _EXACT**2
    )
    old, new = (w * np.log1p(held[:, 0] ** 2 / unit).mean(axis=1) for held in (fine, coarse))
    excess, chance = np.array([(new - old).sum(), 1.5 * np.linalg.norm(new - old)]) / (old.sum() + 1e-300)
    shift, allowed, *variances = _between(probes, small, coarser)
    # More samples move a posterior mean by less than its spread. If they do not, held-out samples are blind.
    # That does not explain a gain of nearly all the error.
    if excess > -0.98 and (shift > allowed * (1 if excess > -0.5 else 3)).any():
        return False
    # Nor is a small gain at the samples worth far more doubt between them.
    if excess > -0.2 and (variances[1] > 2 * variances[0]).any():
        return False
    # Where the two differ little, a wrong choice costs little, and a small fit can afford the larger charts.
    if excess < -(chance + 0.02) * min(1, 0.3 + 0.7 * coarser.costliness + 3 * chance):
        return True
    # Under noise, held-out samples hardly show a gain that the posterior variance does.
    latent = [w @ np.exp(held[:, 2] - held[:, 1]) / (w.sum() + 1e-300) for held in (fine, coarse)]
    surer = max(np.log(latent[0] / latent[1]).mean(), -excess / latent[0].mean())
    return bool(excess < min(chance * (1 + surer), 0.3) and surer > 0.07 + 0.1 * coarser.costliness)


def _between(probes: Patches, fit: Fit, coarser: LevelSolver) -> FloatArray:
    """Compare `coarser` with `fit` between the samples, where that is known to be near the manifold.

    Return four means, each (k,): of their squared difference, of what that may be, and of their variances.
    """
    if probes.centers.shape[1] > FEW_COLUMNS:
        return np.zeros((4, 1))
    tangents = coarser.cover.tangents
    ring, charts, larger = probes.ring(tangents, tangents, 0.6), probes.charts(), coarser.probes.charts()
    rows, which = larger.index.holding(points := ring.reshape(-1, ring.shape[2]))
    owners, w = rows // np.int32(ring.shape[1]), larger.bumps(points, rows, which)
    mean, log_variance = (p.jets(charts, points, rows, owners, owners, None)[0] for p in fit[:2])
    other, its_log = (p.jets(larger, points, rows, which, which, None)[0] for p in coarser.trial[:2])
    # The points lie only nearly on the manifold, so a fiftieth of the targets' spread is always allowed.
    allowed = np.exp(log_variance) + 0.02**2 * coarser.samples.Y.var(axis=0)
    return w / (w.sum() + 1e-300) @ np.array([(other - mean) ** 2, allowed, *np.exp([log_variance, its_log])])


def _gain(fit: Fit, residuals: FloatArray, doubt: float) -> float:
    """Return the share of the squared `residuals` that `fit` helps remove, less `doubt` standard errors."""
    coarse = residuals[fit.rows] * np.sqrt(fit.bumps)[:, None]
    change = coarse - fit.held_out[:, 0] * np.sqrt(fit.bumps)[:, None]
    gate = np.clip((coarse * change).sum(axis=0) / ((change**2).sum(axis=0) + 1e-300), 0, 1)
    gains = gate * change * (2 * coarse - gate * change)
    return float(
        (
            (gains.sum(axis=0) - doubt * np.linalg.norm(gains, axis=0)) / ((coarse**2).sum(axis=0) + 1e-300)
        ).max()
    )
