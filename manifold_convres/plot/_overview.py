"""A whole model in one figure or one file."""

from os import PathLike
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from sklearn.base import is_classifier

from .._util import atomic_write
from ..manifolds import LonLat
from ._atlas import atlas
from ._fields import error, gradient, prediction, spread
from ._flat import GLOBE, region_of
from ._page import page, require_plotly
from ._solid import Direction
from ._subject import Subject
from ._view import plain

SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg", ".html")


def overview(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    output: int | None = None,
    view: Direction | None = None,
    title: str = "",
    label: str = "",
) -> Figure:
    """Return a figure of the atlas, the fit, and its error at `X` or, without `y`, its spread.

    The figure is not known to pyplot: use its ``savefig``, or display it in a notebook. `label` names the
    values, and the other parameters are as in `prediction` and `error`.
    """
    subject = Subject.of(model, X, y)
    geometry = subject.geometry
    world = isinstance(geometry, LonLat) and region_of(geometry.in_degrees(subject.X)) == GLOBE
    count = 2 if y is None and is_classifier(model) else 3
    figure = Figure(figsize=(5 * count, (2.6 if world else 4.2) + 0.3 * bool(title)), layout="compressed")
    panels = figure.subplots(1, count, subplot_kw={"projection": "mollweide" if world else None})
    atlas(model, X, view=view, ax=panels[0])
    options: dict[str, Any] = {"output": output, "view": view, "label": label}
    (gradient if getattr(model, "vector_field", False) else prediction)(model, X, ax=panels[1], **options)
    if y is not None:
        error(model, X, y, ax=panels[2], **options)
    elif count == 3:
        spread(model, X, ax=panels[2], **options)
    if title:
        figure.suptitle(plain(title))
    return figure


def check_path(path: str | PathLike[str]) -> None:
    """Raise unless `save` knows the format of `path` and has what it needs to write it."""
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"Cannot draw {path}: the name must end in one of {', '.join(SUFFIXES)}.")
    if suffix == ".html":
        require_plotly()


def save(
    path: str | PathLike[str],
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    output: int | None = None,
    title: str = "",
    label: str = "",
) -> None:
    """Write `overview` to a .png, .jpg, .pdf or .svg file, or the interactive `page` to an .html file."""
    check_path(path)
    with atomic_write(path) as temporary:
        if temporary.suffix.lower() == ".html":
            temporary.write_text(page(model, X, y, output=output, title=title, label=label), encoding="utf-8")
        else:
            figure = overview(model, X, y, output=output, title=title, label=label)
            figure.savefig(temporary, dpi=110, bbox_inches="tight")
