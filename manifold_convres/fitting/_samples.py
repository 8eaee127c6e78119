"""What the solvers learn from."""

from typing import NamedTuple

import numpy as np

from .._util import BoolArray, FloatArray, IntArray


class Samples(NamedTuple):
    """Points, (n, D), their targets, (n, k), and positive weights, (n,)."""

    X: FloatArray
    Y: FloatArray
    weights: FloatArray


class Slopes(NamedTuple):
    """Derivatives, (n, t, k), of the targets along `t` directions, (n, t, D). Zero directions are padding."""

    directions: FloatArray
    values: FloatArray

    @classmethod
    def none(cls, samples: Samples) -> Slopes:
        n, D, k = *samples.X.shape, samples.Y.shape[1]
        return cls(np.empty((n, 0, D)), np.empty((n, 0, k)))

    def orthonormal(self) -> Slopes:
        """Return the same knowledge along orthonormal directions, in which all slopes have one noise."""
        if not self.directions.size:
            return self
        left, sizes, directions = np.linalg.svd(self.directions, full_matrices=False)
        known = (sizes > 1e-12 * sizes[:, :1])[..., None]
        return Slopes(directions * known, left.mT @ self.values / np.where(known, sizes[..., None], np.inf))


def weight_patterns(
    weights: FloatArray, k: int, gradients: FloatArray | None = None
) -> list[tuple[BoolArray | slice, IntArray, FloatArray]]:
    """Return the rows, the outputs and the positive weights of each distinct column of `weights`.

    They are (n, k), or (n, 1) if all `k` outputs share them. Those with the most rows come first.
    Outputs also differ if their `gradients`, (n, k, U), are NaN in other places.
    """
    unknown = np.zeros((0, k), bool) if gradients is None else np.isnan(gradients)
    weights = weights if gradients is None else np.broadcast_to(weights, (len(weights), k))
    outputs: dict[bytes, list[int]] = {}
    for output in np.argsort(-np.count_nonzero(weights, axis=0), kind="stable"):
        outputs.setdefault(weights[:, output].tobytes() + unknown[:, output].tobytes(), []).append(output)
    columns = [
        (weights[:, alike[0]], np.sort(alike) if weights.shape[1] > 1 else np.arange(k))
        for alike in outputs.values()
    ]
    return [(slice(None) if w.all() else w > 0, alike, w[w > 0]) for w, alike in columns]
