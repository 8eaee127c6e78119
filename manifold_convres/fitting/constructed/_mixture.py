"""Adapt the prior from place to place: a few variants of it, averaged in each chart by their likelihood.

A level's probes score variants in length, smoothness and noise. The few that explain the probes best, as a
mixture, are kept. Every chart then weighs these alone, and needs no search of its own.
"""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from ..._util import FloatArray, IntArray, borrowed, kernel, on_threads, split
from ._observations import Block, observe
from ._options import Options
from ._posterior import Noise, Variograms, covariances, losses
from ._prior import Prior
from ._variogram import apply_variogram, tabulate

_RIDGES = 10 ** np.arange(-18, 3.6, 0.5)
_MOST_TRIED, _MOST_KEPT = 8, 6
_TIE = 1.0  # nats
_LEVERS = np.array([-12, 8])  # the range of the log of a lever, in radii


class Variant(NamedTuple):
    """Half octaves from the prior, in length and in smoothness."""

    longer: int
    smoother: int
    doubt: float = 0.0  # as in `Variograms`

    def beside(self) -> list[Variant]:
        """The next longer, shorter, smoother and rougher variants. Strides grow with the distance."""
        a, b, _ = self
        near = [
            (a + 1 + abs(a) // 2, b),
            (a - 1 - abs(a) // 2, b),
            (a, b + 1 + abs(b)),
            (a, b - 1 - abs(b) // 2),
        ]
        return [Variant(a, b) for a, b in near if abs(a) <= 16 and -6 <= b <= 10]


_PRIOR, _PLANE = Variant(0, 0), Variant(14, 6)
# For a gap where the function is far quieter than elsewhere: join its edges, and ignore the rest.
_QUIET = Variant(14, -2, doubt=1000.0)


class Components(NamedTuple):
    """`m` components, each a variogram and a ridge, which is the noise in its units."""

    variograms: Variograms
    which: IntArray  # (m,), in rising order but for sheared ones, which come last
    ridges: FloatArray
    log_frequencies: FloatArray
    local: FloatArray  # how far each rests on the probes alone, which see no gap
    base: int  # the prior itself
    sills: FloatArray  # (k,): its amplitude over the whole cloud
    shears: FloatArray  # (m, 2, 2), as in `covariances`
    hardness: float = np.inf  # a sheared one is tried only where the others leave more loss an observation


class Mixture(NamedTuple):
    """Components, the variants of those that the probes chose, and the smoothness of the most frequent."""

    components: Components
    variants: list[Variant]
    smoothness: float
    lever: float  # as in `Block`


def choose_mixture(
    prior: Prior,
    size: float,
    probes: list[Block],
    start: Mixture | None,
    noise: Noise,
    options: Options,
    cost: float,
) -> Mixture:
    """Search from `start` for the components that explain the `probes`, whose radius is about `size`.

    Each component must gain its `cost`, in nats a chart.
    """

    def table(smoother: int) -> FloatArray:
        return _table(tuple(prior.logs), smoother)

    @cache
    def at_size(variant: Variant) -> float:
        value = np.array([2.0**-variant.longer * (size / prior.unit) ** 2])
        apply_variogram(table(variant.smoother), value)
        return value[0]

    def variograms(variants: list[Variant]) -> Variograms:
        longer, _, doubts = np.array(variants, float).T.copy()
        return Variograms(
            np.array([table(v.smoother) / at_size(v) for v in variants]),
            2**-longer / prior.unit**2,
            doubts,
            ridges[0],
        )

    exact = noise.known and not noise.rounding.any()
    ridges = np.r_[max(prior.parameters.noise / at_size(_PRIOR), _RIDGES[0]), _RIDGES[: 1 if exact else None]]

    def table_of_losses(blocks: list[Block], variants: list[Variant], lever: float) -> FloatArray:
        tables, every = variograms(variants), np.arange(len(variants))
        # A few large charts would leave threads idle, so they also share out the variants.
        parts = split(len(every), len(every) / (2 if blocks[0].projected and len(blocks) < 4 else 1) + 0.5)
        rivals = [(tables, every[part], np.tile(np.eye(2), (len(every[part]), 1, 1))) for part in parts]
        tasks = [(block._replace(lever=lever), *rival, ridges, noise) for rival in rivals for block in blocks]
        found = on_threads(score, tasks, options.n_jobs)
        by_part = [np.concatenate(found[i : i + len(blocks)]) for i in range(0, len(found), len(blocks))]
        return np.concatenate(by_part, axis=2).reshape(-1, len(variants) * len(ridges))

    def likeliest_lever(variants: list[Variant], bounds: FloatArray) -> float:
        few = [block._replace(widths=block.widths[: 1 + len(block.widths) // 4]) for block in probes]
        found = minimize_scalar(
            lambda log: table_of_losses(few, variants, np.exp(log)).min(axis=1).sum(),
            bounds=bounds,
            options={"xatol": 1},
        )
        return float(np.exp(found.x))

    loss, lever = np.empty((sum(len(block.widths) for block in probes) * len(noise.least), 0)), 1.0
    sloped, first = probes[0].slopes.size > 0, start.variants if start else [_PRIOR]
    if sloped:
        lever = start.lever if start else likeliest_lever(first, np.log(size) + _LEVERS)
    tried: list[Variant] = []
    new = [_PLANE, *first]
    while new := [v for v in dict.fromkeys(new) if v not in tried][: min(4, _MOST_TRIED - len(tried))]:
        loss, tried = np.hstack([loss, table_of_losses(probes, new, lever)]), tried + new
        # A few probes cannot overrule the prior, which was learned from every scale.
        distance = np.linalg.norm(tried, axis=1).clip(max=3)[:, None] + np.abs(
            np.log10(ridges / ridges[0])
        ).clip(max=3)
        chosen, shares = _greedy(loss, 0.25 * distance.ravel(), len(ridges), cost)
        kept = {
            (tried[c // len(ridges)], ridges[c % len(ridges)]): share
            for c, share in zip(chosen, shares, strict=True)
        }
        new = [near for variant, _ in kept for near in variant.beside()]
    variants = [variant for (variant, _), share in kept.items() if share > 0.05]
    if sloped and not start:
        lever = likeliest_lever(variants[:1], np.log(lever) + np.array([-3, 3]))
    general = [(_PRIOR, ridges[0]), (_QUIET, 1.0)]
    # Where the probes cannot tell the function from a clear plane, the charts average the two.
    totals = loss.sum(axis=0) + 0.25 * distance.ravel() - 0.25 * distance.min(axis=1).repeat(len(ridges))
    plane = totals[: len(ridges)].argmin()
    if totals[plane] < totals.min() + _TIE and ridges[plane] < 0.3 and _PLANE not in variants:
        kept[_PLANE, ridges[plane]] = 2.0
    # These two serve in gaps. Among the samples they are tried only if that costs little.
    items = sorted((dict(zip(general, [0.002 if cost > 0.1 else 0.02, 0.002], strict=True)) | kept).items())
    keys, distinct = [key for key, _ in items], sorted({variant for (variant, _), _ in items})
    components = Components(
        variograms(distinct),
        np.array([distinct.index(variant) for variant, _ in keys]),
        np.array([ridge for _, ridge in keys]),
        np.log([share for _, share in items]),
        np.array(
            [0.0 if key in general or options.isolated else 0.3 if key[0] == _PLANE else 1.0 for key in keys]
        ),
        keys.index(general[0]),
        at_size(_PRIOR) * noise.total,
        np.tile(np.eye(2), (len(keys), 1, 1)),
    )
    return Mixture(components, variants, prior.parameters.smoothness * 2 ** (variants[0].smoother / 2), lever)


@lru_cache(16)
def _table(logs: tuple[float, ...], smoother: int) -> FloatArray:
    """Every size of chart asks for the same few."""
    return tabulate(Prior(np.array(logs), np.array(1.0)).mixtures(2 ** (smoother / 2))[0])


@kernel
def score(
    block: Block,
    variograms: Variograms,
    which: IntArray,
    shears: FloatArray,
    ridges: FloatArray,
    noise: Noise,
) -> FloatArray:
    """Return the loss, (C, k, V, ridges), of each chart's observations, under `V` variograms and shears."""
    block, variograms, noise = borrowed((block, variograms, noise))
    scores = np.empty((len(block.widths), len(noise.least), len(which), len(ridges)))
    for chart in range(len(scores)):
        seen = observe(block, chart)
        slopes = seen.n_own - (block.starts[chart + 1] - block.starts[chart])
        for v in range(len(which)):
            found = losses(seen, covariances(seen, variograms, which[v], shears[v], False)[0], ridges, noise)
            for output, r in np.ndindex(found.shape):
                scores[chart, output, v, r] = found[output, r] - slopes * np.log(block.lever) / 2
    return scores


def _greedy(
    loss: FloatArray, penalty: FloatArray, n_ridges: int, cost: float
) -> tuple[list[int], FloatArray]:
    """Pick the columns, and their shares, that make the rows of a table of losses most likely."""
    regret = np.minimum(loss - loss.min(axis=1, keepdims=True), 300)
    likelihood, variant = np.exp(-regret), np.arange(loss.shape[1]) // n_ridges
    chosen, shares = [int((regret.sum(axis=0) + penalty).argmin())], np.ones(1)
    while len(chosen) < _MOST_KEPT:
        gains = np.log(0.8 + 0.2 * likelihood / (likelihood[:, chosen] @ shares)[:, None]).sum(axis=0)
        # Another ridge for a variogram that is already chosen reuses its matrix, and costs half.
        gains -= cost * len(loss) * np.where(np.isin(variant, variant[chosen]), 0.5, 1) + penalty
        if gains.max() < 0.3 + 0.1 * np.sqrt(len(loss)):
            break
        chosen, shares = [*chosen, int(gains.argmax())], np.append(0.8 * shares, 0.2)
        for _ in range(4):  # EM
            posterior = likelihood[:, chosen] * shares
            shares = (posterior / posterior.sum(axis=1, keepdims=True)).mean(axis=0)
    order = [i for i in np.argsort(-shares) if shares[i] >= min(0.3 / len(loss), shares.max())]
    return [chosen[i] for i in order], shares[order]
