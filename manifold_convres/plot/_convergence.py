"""Errors against a size, on logarithmic axes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ._view import new_axes, plain


def convergence(
    sizes: ArrayLike,
    errors: ArrayLike,
    *,
    label: str = "",
    rate: float | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw one curve of errors, and give its measured slope in the legend.

    Parameters
    ----------
    sizes, errors : array of shape (m,)
        Positive numbers, such as sample counts or resolutions, and the error at each.
    label : str
        The curve's name.
    rate : float, optional
        Adds a dashed line above the curve that falls as ``size ** -rate``.
    ax : Axes, optional
        By default a new figure. Pass the result back to add curves.
    **style
        Passed to ``Axes.loglog``.
    """
    x, y = np.asarray(sizes, dtype=float), np.asarray(errors, dtype=float)
    if x.ndim != 1 or x.shape != y.shape or len(np.unique(x)) < 2:
        raise ValueError(
            f"Give two or more different sizes and an error for each, not {x.shape} and {y.shape}."
        )
    if not (np.isfinite([x, y]).all() and min(x.min(), y.min()) > 0):
        raise ValueError("Logarithmic axes need sizes and errors that are positive and finite.")
    ax = new_axes(ax)
    slope = f"slope {np.polyfit(np.log(x), np.log(y), 1)[0]:.2f}"
    name = f"{plain(label)}, {slope}" if label else slope
    ax.loglog(x, y, **{"marker": "o", "markersize": 3} | style, label=name)
    if rate is not None:
        ends = np.array([x.min(), x.max()])
        guide = 2 * (y * (x / ends[0]) ** rate).max() * (ends / ends[0]) ** -rate
        ax.loglog(ends, guide, "--", color="0.4", linewidth=1, label=f"reference slope {-rate:.3g}")
    ax.legend(fontsize="small")
    return ax
