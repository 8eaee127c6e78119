"""Checks on what users pass in."""

from collections.abc import Callable
from functools import wraps
from numbers import Integral, Real
from typing import Any, cast

import numpy as np
from sklearn.utils import check_array, check_scalar
from sklearn.utils.validation import validate_data

from .._util import FloatArray
from ..manifolds import Geometry

MAX_SAMPLES = 100_000_000
MAX_COLUMNS = 100_000
_LARGEST = 1e140  # squared distances must not overflow


def all_or_nothing[Method: Callable[..., Any]](fit: Method) -> Method:
    """Make a `fit` that fails, or is interrupted, leave the estimator as it was."""

    @wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = vars(self).copy()
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Method, guarded)


def check_atlas_parameters(estimator: Any) -> None:
    """Check the parameters that `Atlas` and the estimators share."""
    if estimator.intrinsic_dim is not None:
        check_scalar(estimator.intrinsic_dim, "intrinsic_dim", Integral, min_val=1)
    radius, seed = (getattr(estimator, name, None) for name in ("radius", "random_state"))
    if radius is not None and not (isinstance(radius, Real) and 0 < float(radius) < np.inf):
        raise ValueError(f"radius must be a positive, finite number or None, not {radius!r}.")
    if estimator.n_jobs is not None and (not isinstance(estimator.n_jobs, Integral) or estimator.n_jobs == 0):
        raise ValueError(f"n_jobs must be a nonzero integer or None, not {estimator.n_jobs!r}.")
    if not isinstance(seed, np.random.Generator | np.random.RandomState | None):
        check_scalar(seed, "random_state", Integral, min_val=0)


def check_points(estimator: Any, geometry: Geometry, X: Any, reset: bool) -> FloatArray:
    """Return `X` as finite float64 rows; record its columns if `reset`, or else compare them."""
    refuse_masked(X, "X")
    X = geometry.flatten(_with_days(X))
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if reset and len(shape) == 2 and (shape[0] > MAX_SAMPLES or shape[1] > MAX_COLUMNS):
        raise ValueError(
            f"X has shape {shape}; the limits are {MAX_SAMPLES:,} rows and {MAX_COLUMNS:,} columns."
        )
    # scikit-learn takes longer to accept a plain row than the model takes to evaluate it.
    plain = type(X) is np.ndarray and X.dtype == np.float64 and X.flags.c_contiguous and X.size
    if (
        reset
        or not plain
        or shape[1:] != (estimator.n_features_in_,)
        or hasattr(estimator, "feature_names_in_")
    ):
        X = validate_data(estimator, X, reset=reset, dtype=np.float64, order="C", ensure_all_finite=False)
    return _finite(X, "X")


def check_targets(y: Any, n: int) -> FloatArray:
    """Return real targets of shape (n,) or (n, k). Among several outputs, NaN means not measured."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    y = _rows(y, "y", n)
    if y.size == n:
        return _finite(y, "y")
    if (empty := np.isnan(y).all(axis=0)).any():
        raise ValueError(f"y contains only NaN in column {empty.argmax()}. Drop that column.")
    _finite(np.where(np.isnan(y), 0, y), "y")
    return y


def check_gradients(gradients: Any, y: FloatArray) -> FloatArray | None:
    """Return the gradients of the targets `y` as (n, k, U), with NaN where unknown."""
    if gradients is None:
        return None
    gradients, Y = _rows(gradients, "gradients", len(y), allow_nd=True), y.reshape(len(y), -1)
    if y.shape not in (gradients.shape[:-1], gradients.shape):  # on a line, the last axis may be left out
        raise ValueError(
            f"gradients has shape {gradients.shape}. For y of shape {y.shape} it must be "
            f"({', '.join(map(str, y.shape))}, components), as predict_gradient returns it."
        )
    gradients = gradients.reshape(*Y.shape, -1)
    _finite(np.where(np.isnan(gradients), 0, gradients), "gradients")
    if (alone := np.isnan(Y)[..., None] & ~np.isnan(gradients)).any():
        _refuse(
            alone, "gradients", "a slope of a target that is NaN", "Give its value too, or make both NaN."
        )
    return gradients


def check_weights(sample_weight: Any, n: int, k: int | None = None) -> FloatArray:
    """Return non-negative weights, (n,), or (n, k) if `k` is given. The largest is one."""
    if sample_weight is None:
        return np.ones(n)
    weights = _rows(
        np.full(n, sample_weight) if isinstance(sample_weight, Real) else sample_weight, "sample_weight", n
    )
    if _finite(weights, "sample_weight").shape not in ((n,), (n, k)):
        shapes = f"({n},) or ({n}, {k})" if k else f"({n},)"
        raise ValueError(f"sample_weight must have shape {shapes}, not {weights.shape}.")
    if weights.min() < 0:
        row = np.argwhere(weights < 0)[0, 0]
        raise ValueError(f"sample_weight is negative in row {row}. Weights must be zero or more.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero. At least one weight must be positive.")
    return weights / weights.max()


def refuse_masked(values: Any, name: str) -> None:
    """Conversion would drop a mask, and use the fill values under it as data."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        _refuse(np.ma.getmaskarray(values), name, "masked values", "Drop those rows.")


def _with_days(X: Any) -> Any:
    """Replace dates, in an array or in the columns of a DataFrame, by days since 1970."""
    if isinstance(X, np.ndarray) and X.dtype.kind == "M":
        return (X.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    for position, dtype in enumerate(X.dtypes if hasattr(X, "isetitem") else ()):
        if dtype.kind == "M":
            X = X.copy()
            X.isetitem(position, _with_days(X.iloc[:, position].to_numpy("datetime64[us]")))
    return X


def _rows(values: Any, name: str, n: int, allow_nd: bool = False) -> FloatArray:
    refuse_masked(values, name)
    array = check_array(
        values, dtype=np.float64, ensure_2d=False, allow_nd=allow_nd, ensure_all_finite=False, input_name=name
    )
    if len(array) != n:
        raise ValueError(f"X has {n} rows but {name} has {len(array)}. They must match.")
    return array


def _finite(array: FloatArray, name: str) -> FloatArray:
    if not -_LARGEST < array.min() <= array.max() < _LARGEST:
        if not np.isfinite(array).all():
            _refuse(~np.isfinite(array), name, "NaN or inf", "Drop those rows, or fill them in.")
        _refuse(
            np.abs(array) >= _LARGEST, name, f"values beyond {_LARGEST:g}", "Drop those rows, or rescale."
        )
    return array


def _refuse(bad: np.ndarray, name: str, finding: str, remedy: str) -> None:
    rows = np.flatnonzero(bad.reshape(len(bad), -1).any(axis=1))
    raise ValueError(
        f"{name} contains {finding} in {len(rows)} of {len(bad)} rows, first in row {rows[0]}. {remedy}"
    )
