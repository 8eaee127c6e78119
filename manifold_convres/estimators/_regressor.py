"""Regression on a manifold."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal, Self, overload

import numpy as np
from scipy.sparse.linalg import LinearOperator
from scipy.special import ndtri
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from .._util import FloatArray
from ..atlas import between_sites
from ..model import Fitted
from . import _derivatives
from ._base import AtlasEstimator
from ._fit import Rows, fit_rows
from ._operator import linear_operator
from ._targets import prepare
from ._validation import all_or_nothing, check_gradients, check_targets


@dataclass(eq=False, repr=False)
class ManifoldRegressor(MultiOutputMixin, RegressorMixin, AtlasEstimator):
    r"""Learn a function from samples on a manifold, as :math:`f(x) = \sum_i \rho_i(x)\, f_i(\phi_i(x))`.

    Each :math:`f_i` is a ConvResNet on a tangent-plane chart :math:`\phi_i`, and :math:`\rho_i` is a smooth
    partition of unity (Liu et al., ICML 2022, arXiv 2206.04569). Together they approximate the
    posterior of one Gaussian process, whose prior is learned from the data, as are the charts' radii.

    Parameters
    ----------
    manifold : optional
        None learns the geometry from `X`. Or a class of `manifold_convres.manifolds`, a geomstats space, or
        a mesh of trimesh or PyVista.
    solver : {"auto", "construct", "train"}
        How charts get their weights. "construct" solves for local polynomials. "auto" does that, and then
        trains networks along jumps and creases, where it keeps those that do better on held-out samples.
        "train" also trains a small network in every chart around the samples.
    intrinsic_dim : int, optional
        Taken from `manifold`, or estimated.
    radius : float, optional
        One radius r for the charts, in embedded coordinates, instead of adapting it.
    n_jobs : int, optional
        Threads. None is every core that threadpoolctl and joblib allow. Constructed charts do not
        depend on it; trained ones may, by rounding that the descent amplifies.
    device : str, default "cpu"
        "cuda" or "cuda:N" trains charts on a GPU.
    random_state : int, default 0
        Seeds training. Constructed charts involve no random choice.
    verbose : bool, default False
        Show progress bars.
    degree : int, optional
        A cap on the total degree of the local polynomials.
    n_blocks, n_channels, depth, kernel_size : int, optional
        The shape of trained networks, as in `nn.ConvResNetAtlas`. By default it suits their task.
    vector_field : bool, default False
        `y` holds tangent vectors, in the terms of `predict_gradient`: east and north for `LonLat`.
        Predictions are then tangent too.
    bounds : "auto", None or (low, high), default "auto"
        Predictions and intervals stay within these. Either end may be None, or have a value for each output.
        "auto" takes an end of the targets' range for a bound if many of them sit there, as zero is for rain.
    period : float, optional
        The targets wrap, as a bearing does at 360.
    noise : float, optional
        The standard deviation of the noise in a row of mean weight. By default it is learned. Zero reproduces
        the samples.

    Attributes
    ----------
    intrinsic_dim_ : int
    atlas_ : Atlas
    cv_rmse_ : float, or ndarray of shape (k,) for several outputs
        Leave-one-out error in the units of `y`, noise included. For the gaps, see `expected_rmse`.
    outliers_ : ndarray of int
        The rows in which a target was discounted: a code for a missing value, or a reading that its
        neighbours refute.
    loss_history_ : list of ndarray of shape (checks, 2)
        For each level that was trained, the training and held-out loss at even intervals.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 3))
    >>> X /= np.linalg.norm(X, axis=1, keepdims=True)
    >>> model = ManifoldRegressor().fit(X, X[:, 2])
    >>> model.predict([[0.6, 0, 0.8]]).round(4), model.predict_laplacian([[0.6, 0, 0.8]]).round(3)
    (array([0.8]), array([-1.6]))
    """

    vector_field: bool = False
    bounds: Any = "auto"
    period: float | None = None
    noise: float | None = None

    _estimator_kind = "regressor"

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, gradients: Any = None) -> Self:
        """Fit targets `y`, (n,) or (n, k), at points `X`, (n, D). Among several, NaN means not measured.

        A weight is an inverse noise variance. There is one for each row, or one for each cell of `y`.
        `gradients` are as `predict_gradient` returns them, and NaN where unknown. Their noise is learned.
        """
        geometry, X = self._check_fit(X)
        y = check_targets(y, len(X))
        targets = prepare(
            self, geometry, X, y.reshape(len(X), -1), sample_weight, check_gradients(gradients, y)
        )
        rows = targets.latent(self.noise)
        fitted, held_out, outliers, self.loss_history_ = fit_rows(self, geometry, rows)
        targets = targets.without(outliers)
        errors = targets.rmse(held_out)
        self.target_shape_, self.outliers_ = list(y.shape[1:]), targets.outliers
        self.cv_rmse_ = float(np.linalg.norm(errors)) if y.ndim == 1 or self.vector_field else errors
        weights = np.zeros(len(X))
        weights[targets.places] = targets.weights.min(axis=1)
        self._rows = X.copy(), np.where(weights[:, None] > 0, y.reshape(len(X), -1), 0), weights
        return self._adopt(replace(fitted, link=targets.link))

    def _adopt(self, fitted: Fitted) -> Self:
        super()._adopt(fitted)
        if hasattr(self, "_rows"):
            self.atlas_._samples = self._rows[0], self._rows[2] > 0
        return self

    @overload
    def predict(self, X: Any, return_std: Literal[False] = False) -> FloatArray: ...
    @overload
    def predict(self, X: Any, return_std: Literal[True]) -> tuple[FloatArray, FloatArray]: ...
    def predict(self, X: Any, return_std: bool = False) -> FloatArray | tuple[FloatArray, FloatArray]:
        """Return values, (n,) or (n, k), and with `return_std` the spread of a new observation."""
        X = self._check_queries(X)
        found = (
            self._fitted.moments(self._fitted.geometry.embed(X), self.n_jobs)
            if return_std
            else [self._outputs(X)]
        )
        if self.vector_field:
            to_user = self._to_user(X)
            found = [np.einsum("nE,nEU->nU", moment, to_user**power) for power, moment in enumerate(found, 1)]
        return (
            (self._shaped(found[0]), self._shaped(np.sqrt(found[1])))
            if return_std
            else self._shaped(found[0])
        )

    def predict_interval(self, X: Any, coverage: float = 0.95) -> tuple[FloatArray, FloatArray]:
        """Return the ends, each shaped as `predict`, of the interval that holds this share of new values.

        Unlike a symmetric spread, it respects bounds and heavy tails.
        """
        if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
            raise ValueError(f"coverage must lie between 0 and 1, not {coverage!r}.")
        width = ndtri((1 + coverage) / 2)
        if self.vector_field:
            values, spreads = self.predict(X, return_std=True)
            return values - width * spreads, values + width * spreads
        X = self._check_queries(X)
        low, high = self._fitted.interval(self._fitted.geometry.embed(X), width, self.n_jobs)
        return self._shaped(low), self._shaped(high)

    def expected_rmse(self) -> float | FloatArray:
        """Return the error to expect between the samples, gaps included, in the shape of `cv_rmse_`."""
        check_is_fitted(self)
        points, shares = between_sites(self._fitted.sites, self._fitted.dim)
        errors = np.sqrt(shares @ self._fitted.moments(points, self.n_jobs)[1])
        return float(np.linalg.norm(errors)) if self._is_scalar() or self.vector_field else errors

    def predict_gradient(self, X: Any) -> FloatArray:
        """Return the gradient along the manifold, (n, D) or (n, k, D), in the user's units.

        For a vector field it is the covariant derivative. On a bare cloud, the first call fits the surface.
        """
        X = self._check_queries(X)
        gradient = _derivatives.gradient(self._fitted, self._manifold, X)
        if self.vector_field:
            gradient = self._to_user(X).mT @ gradient
        return self._shaped(gradient)

    def predict_laplacian(self, X: Any) -> FloatArray:
        """Return the Laplace-Beltrami operator of the fitted function, (n,) or (n, k).

        A trained ReLU network bends only at its kinks, and adds nothing between them.
        """
        self._refuse_vector_field("predict_laplacian")
        X = self._check_queries(X)
        return self._shaped(_derivatives.laplacian(self._fitted, self._manifold, X))

    def predict_divergence(self, X: Any) -> FloatArray:
        """Return the divergence, (n,), of a vector field along the manifold."""
        return np.einsum("nUU->n", self._covariant_derivative(X, "predict_divergence"))

    def predict_curl(self, X: Any) -> FloatArray:
        """Return a vector field's curl: (n,) on a surface, where anticlockwise is positive, or (n, 3)."""
        derivative = self._covariant_derivative(X, "predict_curl")
        return _derivatives.curl(self._manifold, self._check_queries(X), derivative)

    def integrate(self) -> float | FloatArray:
        """Return the integral of each output over the manifold, as far as it has samples."""
        check_is_fitted(self)
        if self.vector_field or self.period:
            raise ValueError(
                "Vectors and angles at different points have no sum. Fit their components instead."
            )
        totals = self._manifold.integrate(lambda points: self._fitted.jets(points, n_jobs=self.n_jobs)[0])
        return float(totals[0]) if self._is_scalar() else totals

    def operator(self, X: Any, derivative: str | None = None) -> LinearOperator:
        """Return the map A from targets at the rows of `fit` to values at `X`, so that ``A @ y`` predicts.

        It holds all tuning fixed, and is the map of the fit without trained charts, bounds, a transform or
        given gradients. With `derivative="gradient"`, each point has a row for each component.
        `derivative="laplacian"` gives that.
        """
        X = self._check_queries(X)
        if self.vector_field or self.period:
            raise ValueError("An operator maps plain numbers. Fit the components, or a cosine and a sine.")
        if not hasattr(self, "_rows"):
            raise ValueError(
                "This model was saved without its targets, which an operator needs. Fit it again."
            )
        points, Y, weights = self._rows
        samples = Rows(points, Y, weights[:, None], noise=self.noise)
        return linear_operator(self, self._manifold, samples, X, derivative)

    def to_torch(self) -> Any:
        """Return `predict` as a module of plain torch operations."""
        self._refuse_vector_field("to_torch")
        return super().to_torch()

    def _is_scalar(self) -> bool:
        return not self.target_shape_

    def _shaped(self, result: FloatArray) -> FloatArray:
        return result[:, 0] if self._is_scalar() else result

    def _to_user(self, X: FloatArray) -> FloatArray:
        """Return the matrices, (n, k, U), that turn fitted vectors into tangent ones in the user's terms."""
        frame, basis, _ = self._manifold.tangent(X)
        frame = frame[:, : self._fitted.n_outputs]  # a lifted mesh has further coordinates
        return frame @ np.linalg.solve(frame.mT @ frame, basis)

    def _covariant_derivative(self, X: Any, method: str) -> FloatArray:
        if not self.vector_field:
            raise ValueError(f"{method} needs a vector field. Fit the vectors with vector_field=True.")
        return self.predict_gradient(X)

    def _refuse_vector_field(self, method: str) -> None:
        if self.vector_field:
            raise ValueError(
                f"{method} serves scalar outputs. Fit the components with vector_field=False to use it."
            )
