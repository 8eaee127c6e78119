"""Coordinates for a manifold, from the eigenfunctions of its Laplace-Beltrami operator."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from .._util import FloatArray, serial_blas
from ..atlas.surface import spectrum
from ._atlas import learn_manifold
from ._validation import all_or_nothing, check_atlas_parameters, check_points

# The operator is of high order, so further nodes on a smooth manifold would cost much and change little.
_ENOUGH, _MOST = 2000, {1: 20_000, 2: 20_000, 3: 4000}


@dataclass(eq=False, repr=False)
class ManifoldEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Map points to the first eigenfunctions of minus the Laplace-Beltrami operator.

    Nothing flows through a boundary. Each function has a mean square of one over the manifold.

    Parameters
    ----------
    n_components : int, default 2
    manifold, intrinsic_dim, n_jobs : optional
        As for `ManifoldRegressor`.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n_components,)
        In rising order, without the zero of the constant. Each further piece of the manifold adds a zero.
    intrinsic_dim_ : int

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(1000, 3))
    >>> X /= np.linalg.norm(X, axis=1, keepdims=True)
    >>> ManifoldEmbedding(n_components=4).fit(X).eigenvalues_.round(1)
    array([2., 2., 2., 6.])
    """

    n_components: int = 2
    manifold: Any = None
    intrinsic_dim: int | None = None
    n_jobs: int | None = None

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the eigenfunctions from the points `X`, (n, D). `y` is ignored."""
        check_atlas_parameters(self)
        check_scalar(self.n_components, "n_components", Integral, min_val=1)
        self._manifold = manifold = learn_manifold(self, X)[0]
        self.intrinsic_dim_, self._n_features_out = manifold.dim, self.n_components
        enough = max(_ENOUGH, 150 * self.n_components)
        surface = manifold.surface(enough, max(_MOST.get(manifold.dim, 100_000), enough))
        with serial_blas():
            forms = surface.forms()
            self.eigenvalues_, vectors = spectrum(forms, self.n_components, invert=manifold.dim <= 3)
            self._functions = forms.interpolant(vectors)
        manifold.forget()
        return self

    def transform(self, X: Any) -> FloatArray:
        """Return the eigenfunctions, (n, n_components), at any points of the manifold."""
        check_is_fitted(self)
        geometry = self._manifold.geometry
        return self._functions(
            self._manifold.place(geometry.embed(check_points(self, geometry, X, reset=False)))
        )
