"""What a picture is of: the geometry and the samples behind a model, and the view that suits them."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from .._util import FloatArray
from ..estimators import Atlas, check_points
from ..manifolds import Angles, Geometry, LonLat, Mesh, as_geometry
from ._flat import Line, Sheet
from ._slices import Slices, has_slices
from ._solid import Cloud, Direction, MeshView
from ._view import View


@dataclass(frozen=True)
class Subject:
    """A geometry, points on it in the user's coordinates, (n, D), and the names of those if they have any."""

    geometry: Geometry
    X: FloatArray
    columns: tuple[str, ...] = ()
    skin: Mesh | None = None  # the surface to draw: that of a mesh, or of a solid with samples inside

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the coordinates: the user's, or else the usual ones."""
        D = self.X.shape[1]
        if self.columns:
            return self.columns
        if isinstance(self.geometry, LonLat):
            return ("longitude", "latitude")
        if isinstance(self.geometry, Angles):
            return tuple(f"angle {j + 1}" for j in range(D))
        return tuple("xyz"[:D]) if D <= 3 else tuple(f"column {j + 1}" for j in range(D))

    @classmethod
    def of(cls, model: Any, X: Any = None, y: Any = None) -> Self:
        """Take the points `X`, or else an estimator's samples or an atlas's centres, which have no `y`."""
        if X is None and y is not None:
            raise ValueError("y needs the points X at which it was observed.")
        geometry = atlas_of(model)._manifold.geometry
        if X is None:
            if isinstance(model, Atlas) and not isinstance(geometry, LonLat | Angles | Mesh):
                raise ValueError("An Atlas keeps no samples. Pass the points X to draw it on.")
            known = model.levels_[0].centers if isinstance(model, Atlas) else model._fitted.sites
            X = known if (rows := geometry.coordinates(known)) is None else rows
        else:
            X = check_points(model, geometry, X, reset=False)
        return cls(geometry, X, tuple(getattr(model, "feature_names_in_", ())), skin_of(model.manifold))

    def view(self, direction: Direction | None, ax: Axes | None) -> View:
        geometry, D = self.geometry, self.X.shape[1]
        if D == 1:
            return Line(geometry, self.X, self.names, ax)
        if isinstance(geometry, LonLat | Angles) and D == 2:
            return Sheet(geometry, self.X, self.names, ax)
        if has_slices(geometry):
            return Slices(geometry, self.names, ax)
        if self.skin:
            return MeshView(self.skin, direction, ax)
        return Cloud(geometry, self.X, direction, ax)


def skin_of(manifold: Any) -> Mesh | None:
    """Return the manifold as a mesh, if it has faces."""
    geometry = as_geometry(manifold)
    return geometry if isinstance(geometry, Mesh) and len(geometry.faces) else None


def atlas_of(model: Any) -> Atlas:
    check_is_fitted(model)
    return model if isinstance(model, Atlas) else model.atlas_


def call(method: Callable[..., Any], points: FloatArray, **options: Any) -> Any:
    """Call a model's method on bare rows, whose columns are known to be in the model's order."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        return method(points, **options)


def one_output(values: FloatArray, output: int | None, model: Any) -> FloatArray:
    """Return a column of values (n,) or (n, k): by default the first, or the length of a vector."""
    values = values.reshape(len(values), -1)
    if output is None and getattr(model, "vector_field", False):
        return np.linalg.norm(values, axis=1)
    return values[:, check_output(output, values.shape[1])]


def check_output(output: int | None, k: int) -> int:
    if output is not None and output not in range(-k, k):
        raise ValueError(f"There is no output {output!r}: this model has {k}, counted from zero.")
    return output or 0


def require_regressor(model: Any, picture: str) -> None:
    if is_classifier(model):
        raise ValueError(f"A picture of the {picture} needs a regressor, and this model is a classifier.")
