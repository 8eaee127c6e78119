"""Solve a block of charts: average the posteriors of a mixture's components, and project on polynomials."""

import numpy as np

from ..._util import FloatArray, IntArray, borrowed, kernel, leaf, linalg
from ._mixture import Components
from ._observations import Block, Observations, observe
from ._posterior import Noise, Posterior, condition, covariances, factorise

_UNTESTED = 20.0  # nats against a variant in a chart whose `sparsity` is one
_SPARSE = 0.04  # the `sparsity` that random samples reach by chance
_DOUBT = 4.0  # nats of variance that stay where the space off the samples may belong to the domain
_UNLIKELY = 5.0  # a component this many nats less frequent than the most frequent is not tried
_NEGLIGIBLE = 2.5  # and one this many nats less probable than the best is left out


@kernel
def solve(
    block: Block, components: Components, noise: Noise
) -> tuple[FloatArray, FloatArray, IntArray, IntArray, FloatArray]:
    """Fit each output of each chart.

    Returns
    -------
    coefficients, log_variances : ndarray of shape (C, k, terms)
    places, owners : ndarray of shape (pairs,)
        Each sample in the r/2 ball of each chart, as a place in `block.members`, and that chart.
    held_out : ndarray of shape (pairs, 3, k)
        Its leave-one-out residual, and the logs of its predicted variance with and without noise.
    """
    block, components, noise = borrowed((block, components, noise))
    basis, patches, C, k, count = block.basis, block.patches, len(block.widths), block.Y.shape[1], 0
    (M, Q), (M2, V), most = basis.projection.shape, basis.coarse_projection.shape, len(block.members)
    coefficients, log_variances = np.empty((C, k, M)), np.empty((C, k, M2))
    places, owners, held_out = np.empty(most, np.int64), np.empty(most, np.int64), np.zeros((most, 3, k))
    for chart in range(C):
        seen = observe(block, chart)
        H, held = len(seen.held), held_out[count : count + len(seen.held)]
        means, spreads = _average(block, seen, components, noise, held)
        # In a chart that bends far round, even samples reach a third, and more if it holds them all.
        unfilled = max(1.5 * seen.sparsity - 0.5, 0.0) * (seen.n_outer > 0)
        found = linalg.multiply(means, basis.projection, True)
        at_nodes = linalg.multiply(found, basis.values, False)
        at_held = linalg.multiply(found, seen.held_terms, False)
        for output in range(k):
            lost = 1e-32  # what the polynomial cannot follow
            for i in range(Q):
                lost += (
                    (means[output, i] - at_nodes[output, i]) ** 2
                    / Q
                    * (unfilled**2 if block.projected else 1)
                )
            for i in range(V):
                spreads[output, i] = np.log(spreads[output, i] + lost)
            for h in range(H):
                value = block.Y[block.members[seen.held[h]], output]
                held[h, 0, output] += value - seen.means[output] - at_held[output, h]
                held[h, 1, output] = np.log(held[h, 1, output] + lost)
                held[h, 2, output] = np.log(held[h, 2, output] + 1e-32)
                places[count + h], owners[count + h] = seen.held[h], chart
            found[output, 0] += seen.means[output]
        logs = linalg.multiply(spreads, basis.coarse_projection, True)
        # Where a chart bends into its normals, most nodes lie off the manifold, so samples set the level.
        bent = np.count_nonzero(block.widths[chart]) > block.dim
        among = max(1 - patches.gaps[chart] / patches.supports[chart], 0.0) * (1 - unfilled) ** 4
        smoothed = linalg.multiply(logs, basis.values[:M2], False)
        for output in range(k):
            # A variance dips at each sample, so its mean exceeds that which a smooth log gives (Jensen).
            ratio = 0.0
            for i in range(V):
                ratio += np.exp(spreads[output, i] - smoothed[output, i]) / V
            logs[output, 0] += np.log(ratio)
        at_held = linalg.multiply(logs, seen.held_terms[:M2], False) if bent else at_held
        for output in range(k):
            excess = 0.0
            for h in range(H * bent):
                excess += (at_held[output, h] - held[h, 1, output]) / H
            logs[output, 0] -= max(excess - _DOUBT * block.layered, 0.0) * among
            for term in range(M):
                coefficients[chart, output, term] = found[output, term]
            for term in range(M2):
                log_variances[chart, output, term] = logs[output, term]
        count += H
    return coefficients, log_variances, places[:count].copy(), owners[:count].copy(), held_out[:count].copy()


@kernel
def _average(
    block: Block, seen: Observations, components: Components, noise: Noise, held: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return means, (k, Q), and variances of a new observation, (k, first nodes). Add to `held`."""
    (variograms, which, ridges, log_frequencies, local, base, sills, shears, _), seen = (
        components,
        borrowed(seen),
    )
    k, Q, V = len(seen.rest), block.basis.projection.shape[1], block.basis.coarse_projection.shape[1]
    odds, sparse = log_frequencies - _UNTESTED * seen.sparsity * local, seen.sparsity > _SPARSE
    least, leading = odds.max() - _UNLIKELY, block.tuning or k
    likely = [c for c in range(len(odds)) if odds[c] > least or (sparse and not local[c])]
    tried, matrices = likely[:1], [covariances(seen, variograms, which[likely[0]], shears[likely[0]], False)]
    factors = [factorise(seen, matrices[0][0], ridges[likely[0]], noise)]
    hardness = _mean(factors[0][2], leading)
    for c in likely[1:]:
        sheared = shears[c, 0, 0] != 1
        if sheared and hardness < components.hardness * (seen.n_own + seen.n_outer - seen.n_remote):
            break
        same = which[c] == which[tried[-1]] and not sheared
        matrices.append(matrices[-1] if same else covariances(seen, variograms, which[c], shears[c], False))
        factors.append(factorise(seen, matrices[-1][0], ridges[c], noise))
        tried.append(c)
        if not sheared:
            hardness = min(hardness, _mean(factors[-1][2], leading))
    weights = np.zeros((len(odds), k))
    for output in range(k):
        best, total = -np.inf, 0.0
        for i, c in enumerate(tried):
            weights[c, output] = odds[c] - factors[i][2][output]
            best = max(best, weights[c, output])
        for c in tried:
            weights[c, output] = np.exp(weights[c, output] - best) * (best - weights[c, output] < _NEGLIGIBLE)
            total += weights[c, output]
        for c in tried:
            weights[c, output] /= total
    _tie(weights, block.tuning)
    used = [(i, c) for i, c in enumerate(tried) if weights[c].max() > 0 or (sparse and c == base)]
    for i, c in used:
        if not len(matrices[i][1]):
            matrices[i] = covariances(seen, variograms, which[c], shears[c], True)
    posteriors = [condition(seen, block.basis, matrices[i], factors[i], ridges[c]) for i, c in used]
    prior = posteriors[len([c for _, c in used if sparse and c < base])]
    for (_, c), posterior in zip(used, posteriors):  # noqa: B905  (numba has no strict zip)
        for output in range(k * sparse * (local[c] > 0)):
            refused = weights[c, output] * _overreach(posterior, prior, output, seen.sparsity)
            weights[c, output], weights[base, output] = (
                weights[c, output] - refused,
                weights[base, output] + refused,
            )
    _tie(weights, block.tuning)
    means, spreads, totals = np.zeros((k, Q)), np.zeros((k, V)), np.full(k, 1e-300)
    shares = np.zeros((k, len(held)))
    for (_, c), posterior in zip(used, posteriors):  # noqa: B905
        mean, variances, changes, precisions, misses, amplitudes = posterior
        for output in range(k):
            w, amplitude, ridge = weights[c, output], amplitudes[output], ridges[c]
            new = max(amplitude * ridge * noise.factor, noise.least[output])
            for node in range(V):  # the components' disagreement adds to the variance, by Welford's update
                apart = (
                    (mean[output, node] - means[output, node]) ** 2 * totals[output] / (totals[output] + w)
                )
                spreads[output, node] += w * (amplitude * variances[node] + new + apart)
            totals[output] += w
            for node in range(Q):
                means[output, node] += w / totals[output] * (mean[output, node] - means[output, node])
            for h in range(len(held)):
                latent = amplitude * max(1 / precisions[h] - ridge, 1e-6 * ridge) / seen.held_roots[h] ** 2
                share = w
                if len(used) > 1:  # a sample that is left out has no say in the weights either
                    scale = max(amplitude, noise.rounding[output] / ridge, 1e-200)
                    loss = np.log(scale / precisions[h]) + min(misses[output, h] ** 2 / scale, 100.0)
                    share *= np.exp(loss / 4)
                shares[output, h] += share
                for kind, value in enumerate((changes[output, h], latent + new, latent)):
                    held[h, kind, output] += (
                        share / (shares[output, h] + 1e-300) * (value - held[h, kind, output])
                    )
    # A quiet edge does not promise a quiet gap, so there the variance tends to that of the prior itself.
    for output in range(k * sparse):
        amplitude = prior.amplitudes[output]
        amplitude *= max(sills[output] / (amplitude + 1e-300), 1.0) ** (seen.sparsity / 2)
        for node in range(V):
            spreads[output, node] += seen.sparsity * max(
                amplitude * prior.variances[node] - spreads[output, node], 0.0
            )
    return means, spreads


@leaf
def _mean(values: FloatArray, count: int) -> float:
    """Return the mean of the first `count`."""
    total = 0.0
    for i in range(count):
        total += values[i]
    return total / count


@leaf
def _tie(weights: FloatArray, tuning: int) -> None:
    """Give the outputs after the first `tuning`, if that is not zero, the mean of their weights."""
    for c in range(len(weights) * (tuning > 0)):
        mean = _mean(weights[c], tuning)
        for output in range(tuning, weights.shape[1]):
            weights[c, output] = mean


@kernel
def _overreach(variant: Posterior, prior: Posterior, output: int, sparsity: float) -> float:
    """Return the share of a variant's weight that would move the mean out of the prior's credible band.

    Samples along a track can favour a very smooth variant, and none of them shows it swing beside the track.
    """
    shift = 0.0
    for node in range(len(prior.variances)):
        shift += (variant.means[output, node] - prior.means[output, node]) ** 2
    return max(1 - prior.amplitudes[output] * prior.variances.sum() / (1.5 * sparsity * shift + 1e-300), 0.0)
