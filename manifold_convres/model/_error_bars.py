"""Error bars, and whether there is data near a point, from the posterior."""

from dataclasses import dataclass

import numpy as np

from .._util import BoolArray, FloatArray
from ._model import Model

_SUPPORTED = 5.0  # the most spread, over that of the held-out samples nearby, that counts as support
_SURE = 1e-4  # of the targets' range: for support, smaller spreads are not told apart


@dataclass(frozen=True)
class ErrorBars:
    """The variance of a new observation: the posterior's, times a local factor from held-out errors.

    Attributes
    ----------
    log_variance : Model
        The posterior's, for `k` outputs.
    calibration : Model
        Of `1 + 3 k` outputs, which are constant in each chart. The first is one, and the others are roots: of
        the factors, of the usual variances of held-out samples, and of the variances that a factor does not
        explain. Both variances omit the offset of `log_variance`. Far away only the factors remain, at one.
    """

    log_variance: Model
    calibration: Model

    def variance(self, X: FloatArray, n_jobs: int | None, logs: FloatArray | None = None) -> FloatArray:
        """Return the variance, (n, k), of a new observation. The posterior's `logs` may be known already."""
        logs, _, factors, usual, unexplained = self._parts(X, n_jobs, logs)
        excess = np.exp(np.minimum(logs - self.log_variance.offset - np.log(usual + 1e-300), 100))
        # Held-out samples say little of points whose variance is far above their own.
        own, far = (excess / 3) ** 2 * factors, 1.7 * np.sqrt(np.maximum(factors, 1))
        return np.exp(logs) * far * (factors + own) / (far + own) + unexplained * np.exp(
            self.log_variance.offset
        )

    def in_support(self, X: FloatArray, n_jobs: int | None) -> BoolArray:
        """Return whether the posterior is about as sure of each point as of the held-out samples near it."""
        logs, near, _, usual, _ = self._parts(X, n_jobs)
        limits = self.log_variance.offset + np.log(_SUPPORTED**2 * (usual + _SURE**2))
        return (near > 0.9) & (logs < limits).all(axis=1)

    def _parts(
        self, X: FloatArray, n_jobs: int | None, logs: FloatArray | None = None
    ) -> tuple[FloatArray, ...]:
        """Return the log variance, the nearness of samples, and the squares of the other local outputs."""
        logs = self.log_variance.jets(X, n_jobs=n_jobs)[0] if logs is None else logs
        local = self.calibration.jets(X, n_jobs=n_jobs)[0]
        return np.minimum(logs, 700), local[:, 0], *np.split(local[:, 1:] ** 2, 3, axis=1)

    def check(self, D: int, k: int) -> None:
        """Raise ValueError unless the arrays describe `k` outputs in `D` dimensions."""
        self.log_variance.check(D, k)
        self.calibration.check(D, 1 + 3 * k)
