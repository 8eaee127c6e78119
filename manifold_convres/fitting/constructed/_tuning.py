"""Choose a level's penalties by empirical Bayes, on a sample of its charts.

The sampled charts score many priors and ridges. The few candidates that explain them best, as a mixture,
make a mixture. Every chart then weighs those alone, so the penalty adapts from place to place without a
search in each chart.
"""

from typing import NamedTuple

import numpy as np

from ..._util import FloatArray, on_threads, split, thread_count
from ._least_squares import losses
from ._local import Design
from ._priors import SMOOTHNESS, Prior, deviations

_RIDGES = 10 ** np.arange(-14, 2.6, 0.5)
_FIRST_GUESSES = [Prior(2, -2), Prior(4, -1), Prior(6, -1), Prior(6, -5)]
_LINEAR = Prior(6, -12)  # in many coordinates, all of those look like noise
_SAFE = Prior(0, -2)
_CAUTIOUS = SMOOTHNESS.index(2.5)
_CAUTIOUS_RIDGE = 1e-8
_MOST_TRIED, _MOST_ITEMS = 12, 6


class PriorMixture(NamedTuple):
    """Candidates in order of preference, each with minus the log of how often it is the best."""

    n_terms: int
    coordinate_map: int
    priors: list[Prior]
    ridges: FloatArray
    neg_log_weights: FloatArray

    def is_smooth_under(self, noise: float) -> bool:
        """Whether the data look like a smooth function with noise of at least this share of its variance."""
        return not self.priors[0].is_rough and self.ridges[0] > noise


class Search(NamedTuple):
    """Where to look for a mixture."""

    start: PriorMixture | None  # that of the next finer level
    widening: float  # steps from that level's width to this one's
    cautious: bool  # nothing much smoother than a thin-plate spline
    component_cost: (
        float  # the gain in log likelihood per chart for which one more item is worth its arithmetic
    )


def tune(design: Design, search: Search, n_jobs: int | None) -> PriorMixture:
    """Climb to the best prior and warp for the charts of `design`, then draw up the mixture."""
    guesses, coordinate_map = _FIRST_GUESSES + [_LINEAR] * (design.steps.shape[1] > 3), 0
    if search.start:
        leading = [prior for prior in dict.fromkeys(search.start.priors) if prior is not _SAFE][:3]
        guesses, coordinate_map = (
            [prior.widened(search.widening) for prior in leading],
            search.start.coordinate_map,
        )
    scores = _Scores(design, coordinate_map, search.cautious, n_jobs)
    best = scores.local_search(scores.add(guesses), _MOST_TRIED)
    other = _Scores(design, 1 - coordinate_map, search.cautious, n_jobs)
    # The likelihood counts a chart's rim as much as its middle, where alone it predicts, and where the
    # even warp resolves rough data better. So that warp gets a start.
    start = 0.015 * len(design.patches.members) * design.patches.samples.Y.shape[1] * best.is_rough
    if other.total(other.add([best])) < scores.total(best) + start * (other.coordinate_map - coordinate_map):
        scores = other
        scores.local_search(scores.add(guesses), _MOST_TRIED // 2)

    tried = list(scores.tables)
    chosen, shares = _mixture(np.concatenate(list(scores.tables.values()), axis=1), search.component_cost)
    items = [
        (tried[column // len(_RIDGES)], _RIDGES[column % len(_RIDGES)], share)
        for column, share in zip(chosen, shares, strict=True)
    ]
    # Rounding hides from the scores how far the ridge could fall on exact data; the solve can tell.
    prior, ridge, share = min(items, key=lambda item: item[1])
    if ridge < 1e-11 and len(design.patches.members) > len(design.shapes) * design.terms.shape[1]:
        items.append((prior, ridge * 1e-4, share))
    # A chart that is unlike any in the sample, say at a lone spike, needs a penalty that cannot overshoot.
    if not any(prior.is_rough and 1e-10 < ridge < 0.03 for prior, ridge, _ in items):
        items.append((_SAFE, 0.01, 0.1 / len(design.shapes)))
    priors, ridges, frequencies = zip(*items, strict=True)
    return PriorMixture(
        design.n_terms, scores.coordinate_map, list(priors), np.array(ridges), -np.log(frequencies)
    )


class _Scores:
    """The losses of the priors tried under one coordinate map, each a table of (charts * outputs, ridges)."""

    def __init__(self, design: Design, coordinate_map: int, cautious: bool, n_jobs: int | None) -> None:
        self.design, self.coordinate_map, self.cautious, self.n_jobs = (
            design,
            coordinate_map,
            cautious,
            n_jobs,
        )
        self.tables: dict[Prior, FloatArray] = {}

    def total(self, prior: Prior) -> float:
        return float(self.tables[prior].min(axis=1).sum())

    def add(self, priors: list[Prior]) -> Prior:
        """Score what is new among `priors`, and return the best so far."""
        if self.cautious:
            priors = [Prior(min(smoothness, _CAUTIOUS), steps) for smoothness, steps in priors]
        if new := [prior for prior in dict.fromkeys(priors) if prior not in self.tables]:
            design, C, threads = self.design, len(self.design.shapes), thread_count(self.n_jobs)
            spread = deviations(design.terms, design.steps, new, self.coordinate_map)
            # Threads share out the charts or, if there are few of those, the priors too.
            groups = split(len(new), -(-len(new) // threads) if C < 4 * threads else len(new))
            blocks = [design.block(part, self.coordinate_map) for part in split(C, -(-C // threads))]
            tasks = [(block, spread[:, group].copy(), _RIDGES) for block in blocks for group in groups]
            found = iter(on_threads(losses, tasks, self.n_jobs))
            table = np.concatenate([np.concatenate([next(found) for _ in groups], axis=2) for _ in blocks])
            if self.cautious:
                table[..., _RIDGES < _CAUTIOUS_RIDGE] = 1e30
            self.tables |= {prior: table[:, :, i].reshape(-1, len(_RIDGES)) for i, prior in enumerate(new)}
        return min(self.tables, key=self.total)

    def local_search(self, best: Prior, budget: int) -> Prior:
        """Step to better neighbours while the gain stands out from chance."""
        while len(self.tables) < budget and (better := self.add(best.neighbours())) != best:
            gain, best = self.total(best) - self.total(better), better
            if gain < 0.5 * np.sqrt(len(self.tables[best])):
                break
        return best


def _mixture(loss: FloatArray, component_cost: float) -> tuple[list[int], FloatArray]:
    """Greedily pick the columns, and their shares, that make the rows of a table of losses most likely."""
    regret = np.minimum(loss - loss.min(axis=1, keepdims=True), 300)
    likelihood, prior = np.exp(-regret), np.arange(loss.shape[1]) // len(_RIDGES)
    chosen, shares = [int(regret.sum(axis=0).argmin())], np.ones(1)
    while len(chosen) < _MOST_ITEMS:
        gains = np.log(0.8 + 0.2 * likelihood / (likelihood[:, chosen] @ shares)[:, None]).sum(axis=0)
        # Another ridge for a prior that is already on the mixture reuses its matrix, and costs half.
        cost = component_cost * len(loss) * np.where(np.isin(prior, prior[chosen]), 0.5, 1)
        gains -= cost + 0.5 + 0.15 * np.sqrt(len(loss))
        if gains.max() < 0:
            break
        chosen, shares = [*chosen, int(gains.argmax())], np.append(0.8 * shares, 0.2)
        for _ in range(4):
            posterior = likelihood[:, chosen] * shares
            shares = (posterior / posterior.sum(axis=1, keepdims=True)).mean(axis=0)
    order = [i for i in np.argsort(-shares) if shares[i] >= min(0.3 / len(loss), shares.max())]
    return [chosen[i] for i in order], shares[order]
