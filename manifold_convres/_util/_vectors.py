"""Lengths and directions of vectors that lie along the last axis."""

import numpy as np

from ._types import FloatArray


def lengths(vectors: FloatArray) -> FloatArray:
    """Return the Euclidean norms, several times faster than ``np.linalg.norm``."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def unit(vectors: FloatArray) -> FloatArray:
    """Scale vectors to length one, leaving zero vectors as they are."""
    return vectors / np.maximum(lengths(vectors), np.finfo(float).tiny)[..., None]
