"""Coordinates that are angles: longitude and latitude on the sphere, and any number of them on a torus."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import cosdg, roots_legendre, sindg

from .._util import FloatArray
from ._geometry import Geometry, State, Tangent, arcs, refuse_rows, require_columns

# Wrapped and shifted conventions stay within this many turns of zero; other units rarely do.
_MAX_TURNS = 5
# A pole stored in float32 radians overshoots 90 degrees by 2.5e-6.
_POLE_SLACK = 1e-4
_USE_DEGREES = "They look like degrees, which need degrees=True (on the command line, no --radians)."


@dataclass(frozen=True)
class _Angular(Geometry):
    """What both kinds of angles share: their unit."""

    degrees: bool = True

    @property
    def _radians_per_unit(self) -> float:
        return np.pi / 180 if self.degrees else 1.0

    def in_degrees(self, X: FloatArray) -> FloatArray:
        """Convert angles from the unit of the columns to degrees."""
        # Sines of degrees are exact at quarter turns, so a pole, or 0 and 360, is one point to the last bit.
        return X if self.degrees else np.degrees(X)

    def from_degrees(self, angles: FloatArray) -> FloatArray:
        """Convert angles from degrees to the unit of the columns."""
        return angles if self.degrees else np.radians(angles)

    def _refuse_radians_as_degrees(self, angles: FloatArray) -> None:
        """Refuse degrees that fill -pi..pi or 0..2 pi and never leave it: chance does not do that."""
        low, high = angles.min(axis=0), angles.max(axis=0)
        inside = (low > -np.pi - 1e-2) & (high < np.where(low < -1e-2, np.pi, 2 * np.pi) + 1e-2)
        if self.degrees and inside.all() and (high - low).max() > 0.97 * 2 * np.pi:
            raise ValueError(
                f"The angles run from {low.min():.4g} to {high.max():.4g}, one turn in radians, but are "
                "declared as degrees. Pass degrees=False (on the command line, --radians). "
                "If they really are degrees, convert them to radians as well."
            )

    def state(self) -> dict[str, np.ndarray]:
        return super().state() | {"degrees": np.array(bool(self.degrees))}


@dataclass(frozen=True)
class LonLat(_Angular):
    """The sphere, with rows of (longitude, latitude) in any longitude convention.

    Gradients and vector fields are (east, north). Derivatives are per radian of arc, that is, on the unit
    sphere. At a pole, east and north are their limits along the given meridian.

    Parameters
    ----------
    degrees : bool
        Whether the columns are in degrees or in radians.
    """

    dim = n_columns = 2

    def _cos_sin(self, X: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """Check `X` and return the cosine and sine of its longitudes, then of its latitudes."""
        require_columns(X, 2, self, "longitude, latitude")
        lon, lat = self.in_degrees(X).T
        bad_lon, bad_lat = np.abs(lon) > 360 * _MAX_TURNS, np.abs(lat) > 90 + _POLE_SLACK
        if bad_lon.any() or bad_lat.any():
            what = "latitude beyond a pole" if bad_lat.any() else f"longitude beyond {_MAX_TURNS} turns"
            bad = bad_lat if bad_lat.any() else bad_lon
            refuse_rows(bad, X, f"have a {what}", self._likely_cause(X, float(bad.mean())))
        lat = lat.clip(-90, 90)
        return cosdg(lon), sindg(lon), cosdg(lat), sindg(lat)

    def _likely_cause(self, X: FloatArray, share: float) -> str:
        first, second = np.abs(self.in_degrees(X)).max(axis=0)
        if first <= 90 + _POLE_SLACK and second <= 360 + _POLE_SLACK:
            return "The columns look swapped: longitude comes first, then latitude."
        if not self.degrees and np.abs(X).max() <= 360:
            return _USE_DEGREES
        if X[:, 1].min() >= 0 and second <= 180 + _POLE_SLACK and first <= 360 * _MAX_TURNS:
            return "If the second column is a colatitude, convert it to a latitude."
        if share < 0.1:
            return "They may be typing errors or codes for a missing position; mend or drop those rows."
        return (
            "They look like projected coordinates in metres, not degrees: convert them, or fit them as "
            "plain coordinates with manifold=None (on the command line, --coords)."
        )

    def candidates(self, X: FloatArray) -> list[Geometry]:
        require_columns(X, 2, self, "longitude, latitude")
        if np.abs(X[:, 1]).max() < np.pi / 2 + 1e-2:
            self._refuse_radians_as_degrees(X[:, :1])
        return [self]

    def embed(self, X: FloatArray) -> FloatArray:
        cos_lon, sin_lon, cos_lat, sin_lat = self._cos_sin(X)
        # Adding zero turns -0.0 into 0.0, so that equal points also have equal bytes.
        return np.stack([cos_lat * cos_lon, cos_lat * sin_lon, sin_lat], axis=1) + 0.0

    def coordinates(self, points: FloatArray) -> FloatArray:
        x, y, z = points.T
        return self.from_degrees(np.degrees(np.c_[np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]))

    def distances(self, A: FloatArray, B: FloatArray) -> FloatArray:
        return arcs(self.embed(A), self.embed(B))

    def quadrature(self, count: int) -> tuple[FloatArray, FloatArray]:
        heights, weights = roots_legendre(rings := int(np.sqrt(count / 2)))
        lon, lat = np.meshgrid(np.arange(2 * rings) * 180 / rings, np.degrees(np.arcsin(heights)))
        return self.from_degrees(np.c_[lon.ravel(), lat.ravel()]), weights.repeat(2 * rings) * np.pi / rings

    def n_coordinates(self, n_features: int) -> int:
        return 3

    def tangent(self, X: FloatArray) -> Tangent:
        cos_lon, sin_lon, cos_lat, sin_lat = self._cos_sin(X)
        east = np.stack([-sin_lon, cos_lon, np.zeros(len(X))], axis=1)
        north = np.stack([-sin_lat * cos_lon, -sin_lat * sin_lon, cos_lat], axis=1)
        basis = np.broadcast_to(np.eye(2), (len(X), 2, 2))
        return Tangent(np.stack([east, north], axis=2), basis, -2 * self.embed(X))

    @classmethod
    def from_state(cls, state: State) -> LonLat:
        return cls(bool(state["degrees"]))


@dataclass(frozen=True)
class Angles(_Angular):
    """A circle or a flat torus, with one periodic angle in each column.

    The embedding is the cosines of all angles, then their sines. Derivatives are per unit of the columns:
    per degree, or per radian.

    Parameters
    ----------
    degrees : bool
        Whether the columns are in degrees or in radians.
    """

    dim: int | None = field(default=None, repr=False, compare=False, kw_only=True)

    def candidates(self, X: FloatArray) -> list[Geometry]:
        self._refuse_radians_as_degrees(X)
        if not self.degrees:
            remedy = f"{_USE_DEGREES} If they are unwrapped radians, take them modulo 2 pi."
            beyond = (np.abs(X) > 2 * np.pi * _MAX_TURNS).any(axis=1)
            refuse_rows(beyond, X, f"have an angle beyond {_MAX_TURNS} turns", remedy)
        return [Angles(self.degrees, dim=X.shape[1])]

    def embed(self, X: FloatArray) -> FloatArray:
        angles = np.fmod(self.in_degrees(X), 360)
        return np.hstack([cosdg(angles), sindg(angles)]) + 0.0

    def coordinates(self, points: FloatArray) -> FloatArray:
        cos, sin = np.split(points, 2, axis=1)
        return np.arctan2(sin, cos) / self._radians_per_unit

    def distances(self, A: FloatArray, B: FloatArray) -> FloatArray:
        half, squares = np.pi / self._radians_per_unit, np.zeros((len(A), len(B)))
        for a, b in zip(A.T, B.T, strict=True):
            squares += (half - np.abs(np.abs(a[:, None] - b) % (2 * half) - half)) ** 2
        return np.sqrt(squares)

    def quadrature(self, count: int) -> tuple[FloatArray, FloatArray]:
        dim = self.dim or 1
        steps = int(count ** (1 / dim))
        nodes, step = (
            np.indices((steps,) * dim).reshape(dim, -1).T,
            2 * np.pi / self._radians_per_unit / steps,
        )
        return nodes * step, np.full(len(nodes), step**dim)

    def n_coordinates(self, n_features: int) -> int:
        return 2 * n_features

    def unit_lengths(self, n_features: int) -> FloatArray:
        return np.full(2 * n_features, 1 / self._radians_per_unit)

    def tangent(self, X: FloatArray) -> Tangent:
        points, identity = self.embed(X), np.eye(X.shape[1])
        cos, sin = np.split(points[:, :, None], 2, axis=1)
        frame = np.hstack([-sin * identity, cos * identity]) * self._radians_per_unit
        basis = np.broadcast_to(identity, (len(X), *identity.shape))
        return Tangent(frame, basis, -points * self._radians_per_unit**2)

    def state(self) -> dict[str, np.ndarray]:
        return super().state() | {"dim": np.array(self.dim or 0)}

    @classmethod
    def from_state(cls, state: State) -> Angles:
        return cls(bool(state["degrees"]), dim=int(state["dim"]) or None)
