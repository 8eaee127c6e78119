"""What the solvers learn from."""

from typing import NamedTuple

import numpy as np

from .._util import BoolArray, FloatArray, IntArray


class Samples(NamedTuple):
    """Points, (n, D), their targets, (n, k), and positive weights, (n,)."""

    X: FloatArray
    Y: FloatArray
    weights: FloatArray


def weight_patterns(weights: FloatArray, k: int) -> list[tuple[BoolArray | slice, IntArray, FloatArray]]:
    """Return the rows, the outputs and the positive weights of each distinct column of `weights`.

    They are (n, k), or (n, 1) if all `k` outputs share them. Those with the most rows come first.
    """
    outputs: dict[bytes, list[int]] = {}
    for output in np.argsort(-np.count_nonzero(weights, axis=0), kind="stable"):
        outputs.setdefault(weights[:, output].tobytes(), []).append(output)
    columns = [
        (weights[:, alike[0]], np.sort(alike) if weights.shape[1] > 1 else np.arange(k))
        for alike in outputs.values()
    ]
    return [(slice(None) if w.all() else w > 0, alike, w[w > 0]) for w, alike in columns]
