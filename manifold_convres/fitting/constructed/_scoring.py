"""Find the prior under which misses at every scale are most likely, by Fisher scoring."""

from dataclasses import dataclass, field

import numpy as np

from ..._util import FloatArray
from ._metric import MetricSearch
from ._misses import Design, Misses, Scales
from ._prior import HIGHEST, LOWEST, MEDIANS, SPREADS, VARIANCES, Prior

# The log of the metric has a Student t prior: mostly near zero, yet free to be large where the data insist.
_METRIC_SPREAD, _METRIC_FREEDOM = 0.6, 2
_BENDING = (
    2e-3  # of the targets' spread: about what polynomials lose where a metric bends a curved cloud more
)
_FOLDING = 5.0  # a metric that distorts more than this would fold a curved cloud onto itself
_FEWEST = 40  # samples, with fewer than which detail cannot be told from noise
_TIE = 0.03  # nats a target
_PRECISION = 1e-4  # of the mean squared miss: predicting a target better than this earns nothing


@dataclass
class Scoring:
    """Fits one prior to targets of unit spread on a cloud of unit size. Several outputs take turns."""

    scales: Scales
    Y: FloatArray
    n_jobs: int | None
    search: MetricSearch = field(default_factory=MetricSearch)
    rounding: float = 0.0  # the least noise
    known: bool = False  # whether the noise is known to be no more than that
    floor: float = _PRECISION

    def run(self) -> Prior:
        """Return the best prior. It has a metric only if that clearly pays."""
        design, (changes, bend, _, original) = self.scales.design, self.search
        anisotropic = len(changes) > 0
        start = Prior(MEDIANS, np.eye(self.scales.X.shape[1]) if anisotropic else np.array(1.0))
        if len(design.rows) < 2 or not self.Y.size:
            return start
        # The likelihood is flat in a length that is far too long or too short, so a scan comes first.
        spacing = np.quantile(np.linalg.norm(design.offsets[:, 1], axis=1), 0.1)
        lengths, medians = np.geomspace(2, np.clip(spacing, 1e-4, 0.2), 6), start.parameters
        guesses = [medians._replace(length=length) for length in lengths]
        # Or the first Matern may be only the detail on a rough second one.
        guesses += [
            medians._replace(length=length, sill=length**1.5, other_sill=1, noise=0.004 * length**1.5)
            for length in 3 * lengths[2:]
        ]
        few = design.take(slice(None, None, 1 + len(design.rows) // 250))
        starts = [self._rescaled(start._replace(logs=np.log(guess)), few, False) for guess in guesses]
        best = np.argmin([self._loss(misses) for misses in starts])
        plain = self._descend(self._rescaled(starts[best].prior, design), changes[:0])
        # A Matern shorter than the spacing acts as noise, but no variant of the prior would know that.
        if plain.prior.parameters.length < spacing and len(self.Y) > _FEWEST and not self.known:
            guess = medians._replace(length=lengths[1], noise=1.0)
            noisy = self._descend(self._rescaled(start._replace(logs=np.log(guess)), design), changes[:0])
            plain = noisy if self._loss(noisy) < self._loss(plain) + _TIE * len(design.rows) else plain
        # A smooth function that the samples only just resolve is noise on every thinned set of them.
        if (noise := plain.prior.parameters.noise) > 0.5 and len(self.Y) > _FEWEST and not self.known:
            guess = medians._replace(length=2 * spacing + 1e-7, smoothness=30, other_sill=1e-4, noise=1e-4)
            close = self._rescaled(start._replace(logs=np.log(guess)), self.scales.left_out())
            if np.mean(close.errors**2) < noise / 4:
                return self._descend(close, changes[:0]).prior
        finest = np.sqrt(np.mean(plain.errors[-len(design.rows) // 4 :] ** 2))
        price = bend * _BENDING / (finest + 1e-150)
        if not anisotropic or price > 0.4:
            return plain.prior
        found = [self._with_metric(plain)]
        # Where samples are dense along one column, as in time, the design holds no neighbours across it.
        for metric in (None if bend == 1 else self.scales.evening(changes.diagonal(0, 1, 2)), original):
            if metric is not None:
                start = plain.prior._replace(metric=metric)
                found.append(self._with_metric(self._rescaled(start, self.scales.design_in(metric))))
        return self._clearly_best([plain, *found], price)

    def _with_metric(self, misses: Misses) -> Misses:
        """Learn the metric too. Which samples are near depends on it, so the design follows it."""
        for _ in range(7):
            before, misses = misses, self._descend(misses, self.search.changes)
            if _distortion(before.prior, misses.prior) < 2:
                break
            misses = self._rescaled(misses.prior, self.scales.design_in(misses.prior.metric))
        return misses

    def _clearly_best(self, rivals: list[Misses], price: float) -> Prior:
        """Return the first prior, unless another misses less all over the cloud, not just at one feature."""
        sums: FloatArray = np.zeros(1)
        for design in {id(rival.design): rival.design for rival in rivals}.values():
            each = [r if r.design is design else self._rescaled(r.prior, design, False) for r in rivals]
            weights = design.shares / (each[0].variances + self.floor) ** 0.7  # a little more for wider gaps
            sums = sums + [self.scales.sum_by_part(design, weights * misses.errors**2) for misses in each]
        logs = np.log(sums + 0.3 * sums[0].mean() + 1e-300)  # a quiet part says little
        gains = logs[0] - logs[1:] - price
        totals = gains.sum(axis=1) * (
            gains.sum(axis=1) > self.search.significant * np.linalg.norm(gains, axis=1)
        )
        return rivals[totals.argmax() + 1 if totals.any() else 0].prior

    def _loss(self, misses: Misses) -> float:
        total = misses.variances + self.floor
        return float(misses.design.shares @ (np.log(total) + (misses.errors**2 + self.floor) / total)) / 2

    def _rescaled(self, prior: Prior, design: Design, derivatives: bool = True) -> Misses:
        """Return the misses of `prior` at its best amplitude."""
        y = self.Y[design.rows, np.arange(len(design.rows))[:, None] % self.Y.shape[1]]
        if self.known:
            prior = prior._replace(logs=np.r_[np.log(self.rounding + 1e-30), prior.logs[1:]])
        misses = design.krige(prior, y, derivatives, self.n_jobs)
        v, least = misses.variances, max(self.rounding / prior.parameters.noise, 1e-25)
        amplitude = self.floor / _PRECISION / v.mean()
        if self.known and self.rounding:
            return misses
        for _ in range(5):
            weights = design.shares * (v / (v + self.floor / amplitude)) ** 2
            amplitude = max(weights @ (misses.errors**2 / v) / weights.sum(), least)
        prior = prior._replace(logs=prior.logs + np.log(amplitude) * VARIANCES)
        return misses._replace(prior=prior, variances=amplitude * v)

    def _descend(self, start: Misses, free: FloatArray) -> Misses:
        """Take Levenberg-Marquardt steps, until they gain little or the metric has outrun the design."""
        misses, damping, w, limits = start, 0.3, start.design.shares, np.array([LOWEST, HIGHEST])
        limits[: 1 + self.known, 0] = np.log(self.rounding + 1e-30)
        for _ in range(25):
            prior, e, v = misses.prior, misses.errors, misses.variances
            self.floor = min(self.floor, _PRECISION * float(np.mean(e * e)) + 1e-30)
            J, total = _jacobian(misses, free), v + self.floor
            of_miss, of_variance = J[:, 0] / np.sqrt(total)[:, None], J[:, 1] * (v / total)[:, None]
            squares = (e * e + self.floor) / total
            # Where a few misses dominate, the likelihood knows less than it claims (a sandwich correction).
            trust = max(0.1, min(1, 2 * np.mean((v / total) ** 2) / (np.var(squares) + 1e-300)))
            penalty, gradient, stiffness = _penalty(prior, free)
            gradient += trust * (w * e / np.sqrt(total) @ of_miss + w * (1 - squares) @ of_variance / 2)
            information = trust * (of_miss.T * w @ of_miss + of_variance.T * w @ of_variance / 2)
            at_limit = np.where(
                gradient[:8] > 0, prior.logs <= limits[0] + 0.05, prior.logs >= limits[1] - 1e-9
            )
            stiffness[:8] += 1e12 * at_limit
            information += np.diag(stiffness + 1e-12 * information.diagonal())
            gain, now = 0.0, trust * self._loss(misses) + penalty
            enough = (0.3 + 1e-3 * trust * len(e)) * (0.2 if len(free) else 1)  # a metric creeps
            for _ in range(5):
                step = -np.linalg.solve(information + damping * np.eye(len(gradient)), gradient)
                if -step @ gradient < enough:
                    break
                moved = _moved(prior, step, free, limits, _FOLDING if self.search.bend == 1 else np.inf)
                trial = self._rescaled(moved, start.design)
                if (gain := now - trust * self._loss(trial) - _penalty(trial.prior, free)[0]) > 0:
                    misses, damping = trial, damping / 3
                    break
                damping = max(8 * damping, 1)
            if not gain > enough or _distortion(start.prior, misses.prior) > 6:
                break
        return misses


def _jacobian(misses: Misses, free: FloatArray) -> FloatArray:
    """Return derivatives, as in `Misses`, in the parameters and in a metric of fixed volume."""
    by_tables, by_distance, D = misses.by_tables, misses.by_tables[..., -1:], free.shape[1]
    by_entry = np.tensordot(misses.by_metric[..., :D, :D], free * (2 - np.eye(D)), ((2, 3), (1, 2)))
    by_entry -= by_distance * free.trace(0, 1, 2) / max(D, 1)
    # The first length is the unit of distance, and the other components do not follow it.
    by_length = -by_distance - by_tables[..., -2:-1] + 2 * by_tables[..., 3:4]
    return np.concatenate([by_tables[..., :-1], by_length, by_entry], axis=2)


def _penalty(prior: Prior, free: FloatArray) -> tuple[float, FloatArray, FloatArray]:
    """Return minus the log density of the parameters, its gradient, and its curvature."""
    metric, D = np.atleast_2d(prior.metric), free.shape[1]
    squares, axes = np.linalg.eigh(metric.T @ metric)
    log, z = (axes * np.log(squares.clip(1e-300)) / 2) @ axes.T, (prior.logs - MEDIANS) / SPREADS
    size, count = (log * log).sum() / _METRIC_SPREAD**2, _METRIC_FREEDOM + len(free)
    pull = count / (_METRIC_FREEDOM + size) / _METRIC_SPREAD**2
    gradient = np.r_[z / SPREADS, pull * (free * log[:D, :D]).sum(axis=(1, 2))]
    stiffness = np.r_[SPREADS**-2.0, pull * free.sum(axis=(1, 2))]
    return (z @ z + count * np.log1p(size / _METRIC_FREEDOM)) / 2, gradient, stiffness


def _moved(prior: Prior, step: FloatArray, free: FloatArray, limits: FloatArray, cap: float) -> Prior:
    """Take a step that changes no length, smoothness or scale by over a factor e. `cap` limits distortion."""
    step, metric = step / max(1, np.abs(step[VARIANCES.sum() :]).max()), prior.metric
    if free.size:
        values, axes = np.linalg.eigh(np.tensordot(step[8:], free, 1))
        left, scales, right = np.linalg.svd(metric @ (axes * np.exp(values - values.mean())) @ axes.T)
        metric = left * scales ** min(1, np.log(cap) / np.log(scales[0] / scales[-1] + 1e-9)) @ right
    return Prior(np.clip(prior.logs + step[:8].clip(-4, 4), *limits), metric)


def _distortion(one: Prior, other: Prior) -> float:
    return float(np.linalg.cond(np.linalg.solve(one.metric, other.metric))) if np.ndim(one.metric) else 1.0
