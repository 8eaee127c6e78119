"""Find the prior under which misses at every scale are most likely, by Fisher scoring."""

from dataclasses import dataclass

import numpy as np

from ..._util import FloatArray
from ._misses import Design, Scales
from ._prior import HIGHEST, LOWEST, MEDIANS, SPREADS, VARIANCES, Prior

_FULL = 6  # columns up to which the metric is a full matrix; beyond them it is a scale for each
# The log of the metric has a Student t prior: mostly near zero, yet free to be large where the data insist.
_METRIC_SPREAD, _METRIC_FREEDOM = 0.6, 2
_SIGNIFICANT = 2.2  # standard errors by which a metric must lower the misses, over the parts of the cloud
_FOLDING = 5.0  # a metric that distorts more than this would fold a curved cloud onto itself
_CLOSE = 5e-3  # of the targets' spread
_PRECISION = 1e-4  # of the mean squared miss: predicting a target better than this earns nothing


@dataclass
class Scoring:
    """Fits one prior to targets of unit spread on a cloud of unit size. Several outputs take turns."""

    scales: Scales
    Y: FloatArray
    rounding: float  # the least noise
    n_jobs: int | None
    curved: bool  # whether the cloud has fewer dimensions than columns
    floor: float = _PRECISION

    def run(self, anisotropic: bool) -> Prior:
        """Return the best prior. It has a metric only if it may be `anisotropic` and that clearly pays."""
        design = self.scales.design
        start = Prior(MEDIANS, np.eye(self.scales.X.shape[1]) if anisotropic else np.array(1.0))
        if len(design.rows) < 2 or not self.Y.size:
            return start
        # The likelihood is flat in a length that is far too long or too short, so a scan comes first.
        spacing = np.quantile(np.linalg.norm(design.offsets[:, 1], axis=1), 0.1)
        lengths = np.geomspace(2, np.clip(spacing, 1e-4, 0.2), 6)
        medians = start.parameters
        guesses = [medians._replace(length=length) for length in lengths]
        # Or the first Matern may be only the detail on a rough second one.
        guesses += [
            medians._replace(length=length, sill=length**1.5, other_sill=1, noise=0.004 * length**1.5)
            for length in 3 * lengths[2:]
        ]
        starts, losses = zip(
            *(self._rescaled(start._replace(logs=np.log(guess)), design) for guess in guesses), strict=True
        )
        plain = self._descend(starts[best := np.argmin(losses)], design, False)
        # A metric bends a curved cloud more, which costs the polynomials more than a close fit can gain.
        finest = self._misses(plain, design, False)[0][-len(design.rows) // 4 :]
        if not anisotropic or (self.curved and np.mean(finest**2) < _CLOSE**2):
            return plain
        found = [self._with_metric(plain)]
        # A short length may only stand in for an anisotropy, which the search finds from a long one.
        if best > 1 and _distortion(plain, found[0][0]) < 1.5:
            found.append(self._with_metric(starts[0]))
        return self._clearly_best(plain, found)

    def _with_metric(self, prior: Prior) -> tuple[Prior, Design]:
        """Learn the metric too. Which samples are near depends on it, so the design follows it."""
        design = self.scales.design
        for _ in range(7):
            before, prior = prior, self._descend(prior, design, True)
            if _distortion(before, prior) < 2:
                break
            design = self.scales.design_in(prior.metric)
        return prior, design

    def _clearly_best(self, plain: Prior, found: list[tuple[Prior, Design]]) -> Prior:
        """Return `plain`, unless another prior misses less all over the cloud, not just at one feature."""
        gains: FloatArray = np.zeros((len(found), 1))
        for design in {id(d): d for _, d in [(plain, self.scales.design), *found]}.values():
            e, v, *_ = self._misses(plain, design, False)
            weights = design.shares / (v + self.floor) ** 0.7  # a little more for the wider gaps
            changes = [e**2 - self._misses(prior, design, False)[0] ** 2 for prior, _ in found]
            gains = gains + [self.scales.sum_by_part(design, weights * change) for change in changes]
        # On a curved cloud a metric has a price. On a flat one, a mild distortion needs little evidence.
        distortions = np.log([_distortion(plain, prior) for prior, _ in found])
        needed = np.minimum(1 + distortions + 2 * self.curved, _SIGNIFICANT + 0.4 * self.curved)
        needed *= max(1, self.scales.X.shape[1] / _FULL)  # more scales gain more by chance
        totals = gains.sum(axis=1) * (gains.sum(axis=1) > needed * np.linalg.norm(gains, axis=1))
        return found[totals.argmax()][0] if totals.any() else plain

    def _misses(self, prior: Prior, design: Design, derivatives: bool) -> list[FloatArray]:
        y = self.Y[design.rows, np.arange(len(design.rows))[:, None] % self.Y.shape[1]]
        weights, *rest = design.krige(prior, y, derivatives, self.n_jobs)
        return [np.einsum("Tm,Tm->T", weights, y - y[:, 1:2]), *rest]

    def _loss(self, e: FloatArray, v: FloatArray, design: Design) -> float:
        return float(design.shares @ (np.log(v + self.floor) + (e * e + self.floor) / (v + self.floor))) / 2

    def _rescaled(self, prior: Prior, design: Design) -> tuple[Prior, float]:
        """Return `prior` at its best amplitude, and its loss."""
        e, v, *_ = self._misses(prior, design, False)
        amplitude = self.floor / _PRECISION / v.mean()
        for _ in range(5):
            weights = design.shares * (v / (v + self.floor / amplitude)) ** 2
            amplitude = max(
                weights @ (e * e / v) / weights.sum(), self.rounding / prior.parameters.noise, 1e-25
            )
        return prior._replace(logs=prior.logs + np.log(amplitude) * VARIANCES), self._loss(
            e, amplitude * v, design
        )

    def _descend(self, start: Prior, design: Design, metric: bool) -> Prior:
        """Take Levenberg-Marquardt steps, until they gain little or the metric has outrun the design."""
        prior, damping, free = start, 0.3, _free_entries(start, metric)
        lowest = np.r_[np.log(self.rounding + 1e-30), LOWEST[1:]]
        for _ in range(25):
            e, v, by_tables, by_metric = self._misses(prior, design, True)
            self.floor = min(self.floor, _PRECISION * float(np.mean(e * e)) + 1e-30)
            J, w, total = _jacobian(by_tables, by_metric, free), design.shares, v + self.floor
            of_miss, of_variance, squares = (
                J[:, 0] / np.sqrt(total)[:, None],
                J[:, 1] / total[:, None],
                (e * e + self.floor) / total,
            )
            # Where a few misses dominate, the likelihood knows less than it claims (a sandwich correction).
            trust = min(1, 2 * np.mean((v / total) ** 2) / (np.var(squares) + 1e-300))
            penalty, gradient, stiffness = _penalty(prior, free)
            gradient += trust * (w * e / np.sqrt(total) @ of_miss + w * (1 - squares) @ of_variance / 2)
            information = trust * (of_miss.T * w @ of_miss + of_variance.T * w @ of_variance / 2)
            stiffness[:8] += 1e12 * np.where(
                gradient[:8] > 0, prior.logs <= lowest + 0.05, prior.logs >= HIGHEST
            )
            gain, now = 0.0, trust * self._loss(e, v, design) + penalty
            for _ in range(5):
                step = -np.linalg.solve(
                    information + np.diag(stiffness + damping + 1e-12 * information.diagonal()), gradient
                )
                trial, loss = self._rescaled(
                    _moved(prior, step, free, lowest, _FOLDING if self.curved else np.inf), design
                )
                if (gain := now - trust * loss - _penalty(trial, free)[0]) > 0:
                    prior, damping = trial, damping / 3
                    break
                damping = max(8 * damping, 1)
            if not gain > 0.3 + 1e-3 * trust * len(e) or _distortion(start, prior) > 6:
                break
        return prior


def _free_entries(prior: Prior, metric: bool) -> np.ndarray:
    """Return the rows and columns, (2, entries), at which the log of the metric may change."""
    D = len(prior.metric) if metric else 0
    return np.array(np.tril_indices(D) if D <= _FULL else np.diag_indices(D))


def _jacobian(by_tables: FloatArray, by_metric: FloatArray, free: np.ndarray) -> FloatArray:
    """Turn what `Design.krige` returns into derivatives in the parameters and in a metric of fixed volume."""
    row, column = free
    by_distance = by_tables[..., -1:]
    by_entry = by_metric[:, :, row, column] * (1 + (row != column)) - (row == column) * by_distance / max(
        by_metric.shape[2], 1
    )
    # The first length is the unit of distance, and the other components do not follow it.
    by_length = -by_distance - by_tables[..., -2:-1] + 2 * by_tables[..., 3:4]
    return np.concatenate([by_tables[..., :-1], by_length, by_entry], axis=2)


def _penalty(prior: Prior, free: np.ndarray) -> tuple[float, FloatArray, FloatArray]:
    """Return minus the log density of the parameters, its gradient, and its curvature."""
    metric, (row, column) = np.atleast_2d(prior.metric), free
    squares, axes = np.linalg.eigh(metric.T @ metric)
    log = (axes * np.log(squares.clip(1e-300)) / 2) @ axes.T
    size, count, z = (
        (log * log).sum() / _METRIC_SPREAD**2,
        _METRIC_FREEDOM + len(row),
        (prior.logs - MEDIANS) / SPREADS,
    )
    stiffness = np.r_[
        SPREADS**-2.0, (1 + (row != column)) * count / (_METRIC_FREEDOM + size) / _METRIC_SPREAD**2
    ]
    gradient = stiffness * np.r_[prior.logs - MEDIANS, log[row, column]]
    return (z @ z + count * np.log1p(size / _METRIC_FREEDOM)) / 2, gradient, stiffness


def _moved(
    prior: Prior, step: FloatArray, free: np.ndarray, lowest: FloatArray, most_distortion: float
) -> Prior:
    """Take a step, shortened so that no length, smoothness or scale changes by more than a factor e."""
    step, metric = step / max(1, np.abs(step[VARIANCES.sum() :]).max()), prior.metric
    if free.size:
        log = np.zeros(metric.shape)
        log[*free] = step[8:]
        values, axes = np.linalg.eigh(log)
        left, scales, right = np.linalg.svd(metric @ (axes * np.exp(values - values.mean())) @ axes.T)
        metric = (
            left * scales ** min(1, np.log(most_distortion) / np.log(scales[0] / scales[-1] + 1e-9)) @ right
        )
    return Prior(np.clip(prior.logs + step[:8].clip(-4, 4), lowest, HIGHEST), metric)


def _distortion(one: Prior, other: Prior) -> float:
    return float(np.linalg.cond(np.linalg.solve(one.metric, other.metric))) if np.ndim(one.metric) else 1.0
