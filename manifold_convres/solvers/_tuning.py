"""Choose a level's penalties by empirical Bayes, on a sample of its charts.

The sampled charts score many priors and ridges. The few candidates that explain them best, as a mixture,
make a menu. Every chart then takes the most probable item, so the penalty adapts from place to place
without a search in each chart.
"""

from typing import NamedTuple

import numpy as np

from .._knobs import P
from .._parallel import on_threads, split, thread_count
from .._types import FloatArray
from ._least_squares import losses
from ._local import Design
from ._priors import WARPS, Prior, deviations

_RIDGES = 10 ** np.arange(-14, 2.6, 0.5)
_ROUGH = Prior(0, -2)
_FIRST_GUESSES = [Prior(2, -2), Prior(4, -1), Prior(6, -1)]


class Menu(NamedTuple):
    """Candidates in order of preference, each with minus the log of how often it is the best."""

    warp: int
    priors: list[Prior]
    ridges: FloatArray
    handicaps: FloatArray


def tune(design: Design, finer: Menu | None, dim: int, n_jobs: int | None) -> Menu:
    """Climb to the best prior from those of the next finer level, then draw up the menu."""
    tables: list[dict[Prior, FloatArray]] = [{} for _ in WARPS]
    C, threads = len(design.shapes), thread_count(n_jobs)

    def score(warp: int, priors: list[Prior]) -> Prior:
        """Score what is new among `priors`, and return the best so far."""
        if new := [prior for prior in dict.fromkeys(priors) if prior not in tables[warp]]:
            spread = deviations(design.terms, design.steps, new, warp)
            groups = split(len(new), -(-len(new) // threads) if C == 1 else len(new))
            blocks = [design.block(part, warp) for part in split(C, -(-C // threads))]
            tasks = [
                (block, np.array(spread[:, group], order="C"), _RIDGES)
                for block in blocks
                for group in groups
            ]
            found = np.concatenate(on_threads(losses, tasks, n_jobs), axis=2 if C == 1 else 0)
            tables[warp] |= {prior: found[:, :, i].reshape(-1, len(_RIDGES)) for i, prior in enumerate(new)}
        return min(tables[warp], key=lambda prior: total(warp, prior))

    def total(warp: int, prior: Prior) -> float:
        return tables[warp][prior].min(axis=1).sum()

    def climb(warp: int, best: Prior, budget: int) -> Prior:
        while len(tables[warp]) < budget and (better := score(warp, best.neighbours())) != best:
            gain, best = total(warp, best) - total(warp, better), better
            if gain < P.stop * len(tables[warp][best]) ** 0.5:
                break
        return best

    warp = finer.warp if finer else 0
    guesses = (
        [prior.widened(4 / dim) for prior in dict.fromkeys(finer.priors[:-1])][:3]
        if finer
        else _FIRST_GUESSES
    )
    best = climb(warp, score(warp, guesses), P.search)
    if total(1 - warp, score(1 - warp, [best])) < total(warp, best):
        warp = 1 - warp
        climb(warp, score(warp, [best, *guesses]), P.search // 2)

    priors = list(tables[warp])
    chosen, shares = _mixture(np.concatenate([tables[warp][prior] for prior in priors], axis=1))
    items = [
        (priors[c // len(_RIDGES)], _RIDGES[c % len(_RIDGES)], share)
        for c, share in zip(chosen, shares, strict=True)
    ]
    # Rounding hides from the scores how far the ridge could fall on exact data; the solve can tell.
    prior, ridge, share = min(items, key=lambda item: item[1])
    if ridge < 1e-11 and len(design.patches.members) > C * design.terms.shape[1]:
        items += [(prior, ridge * factor, share) for factor in (1e-3, 1e-6)]
    # A chart that is unlike any in the sample, say at a lone spike, needs a penalty that cannot overshoot.
    items.append((_ROUGH, 0.01, 0.1 / C))
    priors, ridges, shares = zip(*items, strict=True)  # type: ignore[assignment]
    return Menu(warp, list(priors), np.array(ridges), -P.temper * np.log(shares))


def _mixture(loss: FloatArray) -> tuple[list[int], FloatArray]:
    """Greedily pick the columns, and their shares, that make the rows of a table of losses most likely."""
    regret = np.minimum(loss - loss.min(axis=1, keepdims=True), 300)
    likelihood = np.exp(-regret)
    chosen, shares = [int(regret.sum(axis=0).argmin())], np.ones(1)
    while len(chosen) < P.menu:
        gains = np.log(0.8 + 0.2 * likelihood / (likelihood[:, chosen] @ shares)[:, None]).sum(axis=0)
        if gains.max() < 0.5 + P.gain * len(loss) ** 0.5:
            break
        chosen, shares = [*chosen, int(gains.argmax())], np.append(0.8 * shares, 0.2)
        for _ in range(4):
            posterior = likelihood[:, chosen] * shares
            shares = (posterior / posterior.sum(axis=1, keepdims=True)).mean(axis=0)
    order = [i for i in np.argsort(-shares) if shares[i] * len(loss) > 0.3]
    return [chosen[i] for i in order], shares[order]
