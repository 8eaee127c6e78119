"""From what the charts fit to the user's targets: a monotone transform, bounds, or an angle."""

from dataclasses import dataclass

import numpy as np

from .._util import FloatArray, jets


@dataclass(frozen=True)
class Warp:
    r"""Gives `k` targets from as many latent values z, and clips them to their bounds.

    .. math:: y = a + \mathrm{elu}(\lambda z) / \lambda, \quad
              \mathrm{elu}(t) = e^t - 1 \text{ for } t < 0, \text{ and otherwise } t.

    The origin a is the most extreme sample of a heavy tail. So z is a shifted logarithm of the samples, and
    past them y grows only linearly. A rate :math:`\lambda` of zero gives :math:`y = a + z`.
    """

    origins: FloatArray
    rates: FloatArray
    low: FloatArray
    high: FloatArray

    def check(self, k: int) -> None:
        """Raise ValueError unless there are `k` latent values."""
        if any(array.shape != (k,) for array in (self.origins, self.rates, self.low, self.high)):
            raise ValueError("the arrays of its transform do not match")

    def latent(self, Y: FloatArray) -> FloatArray:
        """Return the latent values of samples, (n, k)."""
        Z, bent = Y - self.origins, self.rates != 0
        Z[:, bent] = np.log1p(self.rates[bent] * Z[:, bent]) / self.rates[bent]
        return Z

    def latent_gradients(self, Y: FloatArray, gradients: FloatArray) -> FloatArray:
        """Return the gradients, (n, k, U), of the latent values of samples."""
        return gradients / (1 + self.rates * (Y - self.origins))[..., None]

    def jets(self, latent: FloatArray) -> FloatArray:
        """Return the jets of the targets, from those of the latent values."""
        t = np.minimum(self.rates * latent[0], 0)
        values = self.origins + np.where(t < 0, np.expm1(t) / np.where(t < 0, self.rates, 1), latent[0])
        slopes = np.exp(t) * (self.low <= values) * (values <= self.high)
        return jets.compose(latent, values.clip(self.low, self.high), slopes, slopes * self.rates * (t < 0))

    def interval(self, Z: FloatArray, spreads: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the targets at `Z` less and plus `spreads`."""
        return self.jets((Z - spreads)[None])[0], self.jets((Z + spreads)[None])[0]

    def difference(self, Y: FloatArray, other: FloatArray) -> FloatArray:
        """Return `Y - other`."""
        return Y - other


@dataclass(frozen=True)
class Angle:
    """Gives `k` targets that wrap, within half a `period` of `middles`, from their cosines and then sines."""

    middles: FloatArray
    period: float

    def check(self, k: int) -> None:
        """Raise ValueError unless there are `k` latent values."""
        if self.middles.shape != (k / 2,) or not self.period > 0:
            raise ValueError("the arrays of its angles do not match")

    def latent(self, Y: FloatArray) -> FloatArray:
        """Return the latent values, (n, 2 k), of samples, (n, k)."""
        radians = (Y - self.middles) % self.period * (2 * np.pi / self.period)
        return np.hstack([np.cos(radians), np.sin(radians)])

    def latent_gradients(self, Y: FloatArray, gradients: FloatArray) -> FloatArray:
        """Return the gradients, (n, 2 k, U), of the latent values of samples."""
        cos, sin = np.split(self.latent(Y)[..., None] * (2 * np.pi / self.period), 2, axis=1)
        return np.hstack([-sin * gradients, cos * gradients])

    def jets(self, latent: FloatArray) -> FloatArray:
        """Return the jets of the targets, from those of the latent values."""
        cos, sin = np.split(latent, 2, axis=-1)
        z = np.where(cos[0] ** 2 + sin[0] ** 2 > 1e-100, cos[0] + 1j * sin[0], 1)
        angles = jets.compose(cos + 1j * sin, np.log(z), 1 / z, -1 / z**2).imag * (self.period / (2 * np.pi))
        angles[0] += self.middles
        return angles

    def interval(self, Z: FloatArray, spreads: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the ends, not wrapped, of the arcs that `spreads` of the latent values amount to."""
        (cos, sin), (of_cos, of_sin) = np.split(Z, 2, axis=1), np.split(spreads, 2, axis=1)
        radians = np.hypot(sin * of_cos, cos * of_sin) / (cos**2 + sin**2 + 1e-100)
        middles, half = self.jets(Z[None])[0], np.minimum(radians / np.pi, 1) * self.period / 2
        return middles - half, middles + half

    def difference(self, Y: FloatArray, other: FloatArray) -> FloatArray:
        """Return `Y - other`, the short way round."""
        return (Y - other + self.period / 2) % self.period - self.period / 2


Link = Warp | Angle
