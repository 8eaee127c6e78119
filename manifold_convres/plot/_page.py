"""A page on which the fit can be turned and zoomed. It needs no network."""

import base64
import gzip
import html
import json
from typing import Any

import numpy as np
from matplotlib.colors import to_hex
from sklearn.base import is_classifier

from .._util import FloatArray, IntArray
from ..manifolds import Angles, LonLat
from ._fields import colours_of
from ._flat import grid, region_of
from ._quantities import Quantity, errors, nearest_values, predicted, uncertainty
from ._solid import leading_axes
from ._subject import Subject
from ._view import BLANK, thinning

_NODES = 20_000
_LIGHTING = {"ambient": 0.8, "diffuse": 0.3, "specular": 0, "facenormalsepsilon": 0}
_MAX_FACES = 1_000_000
# The buttons are listed, since plotly's own set may offer to upload the figure.
_CONFIG = {
    "displaylogo": False,
    "responsive": True,
    "modeBarButtons": [["toImage", "pan3d", "orbitRotation", "resetCameraLastSave3d"]],
}
_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ margin: 0; height: 100vh; display: flex; flex-direction: column; font-family: sans-serif; }}
h1 {{ margin: 0.6em 1em 0; font-size: 1.2em; overflow-wrap: anywhere; }}
main {{ flex: 1; min-height: 0; }}
</style>
</head>
<body><h1>{title}</h1><main id="figure"></main>
<script>
const packed = Uint8Array.from(atob("{packed}"), letter => letter.charCodeAt(0));
new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).text()
  .then(text => document.body.append(Object.assign(document.createElement("script"), {{text}})));
</script>
</body>
</html>
"""


def require_plotly() -> Any:
    """Return ``plotly.graph_objects``, or say how to get it."""
    try:
        import plotly.graph_objects
    except ImportError as error:
        raise ImportError(
            "An interactive page needs plotly, from the extra 'html': pip install 'manifold_convres[html]'"
        ) from error
    return plotly.graph_objects


def page(
    model: Any, X: Any = None, y: Any = None, *, output: int | None = None, title: str = "", label: str = ""
) -> str:
    """Return a self-contained HTML page of the prediction, its spread and, given `y`, its error.

    It shows a globe for `LonLat`, a ring for two `Angles`, a mesh, or else a cloud of up to 200,000 dots.
    The parameters are as in `overview`.
    """
    go = require_plotly()
    subject = Subject.of(model, X, y)
    stride = thinning(len(subject.X))
    points, positions, faces = _shape(subject, stride)
    quantities = [predicted(model, points, output)]
    if not is_classifier(model):
        quantities.append(uncertainty(model, points, output))
    if y is not None:
        error = errors(model, subject.X, y, output)
        if faces is None:
            values = error.values[::stride]
        else:
            values = nearest_values(subject.geometry, subject.X, error.values, points)
        quantities.append(error._replace(values=values))

    # WebGL works in single precision, which would lose a small shape far from the origin.
    centred = (positions - positions.mean(axis=0)).astype(np.float32)
    figure, owners = go.Figure(), []
    for i, quantity in enumerate(quantities):
        for trace in _traces(quantity, points, centred, faces, subject.names, label):
            figure.add_trace(trace | {"visible": i == 0})
            owners.append(i)
    buttons = [
        {"label": _text(quantity.title), "method": "restyle", "args": [{"visible": [i == j for j in owners]}]}
        for i, quantity in enumerate(quantities)
    ]
    hidden = {"visible": False, "showspikes": False}
    figure.update_layout(
        template="none",
        showlegend=False,
        margin={"l": 0, "r": 0, "t": 50, "b": 0},
        scene={
            "aspectmode": "data",
            # Dots have no shading, so white ones need a darker ground.
            "bgcolor": "#aab2bf" if faces is None else "white",
            "xaxis": hidden,
            "yaxis": hidden,
            "zaxis": hidden,
            "camera": _eye(positions, subject),
        },
        uirevision=1,
        updatemenus=[
            {"type": "buttons", "direction": "right", "buttons": buttons}
            | {"x": 0.01, "xanchor": "left", "y": 1, "yanchor": "bottom"}
        ],
    )
    from plotly.offline import get_plotlyjs

    drawing = f"Plotly.newPlot('figure', {{...{figure.to_json()}, config: {json.dumps(_CONFIG)}}})"
    packed = base64.b64encode(gzip.compress(f"{get_plotlyjs()};\n{drawing}".encode(), 6, mtime=0)).decode()
    return _PAGE.format(title=html.escape(title or label or "Fitted function"), packed=packed)


def _shape(subject: Subject, stride: int) -> tuple[FloatArray, FloatArray, IntArray | None]:
    """Return points in the user's coordinates, their places in space, and any triangles between them."""
    geometry, X = subject.geometry, subject.X
    if subject.skin:
        from trimesh.remesh import subdivide

        vertices, faces = subject.skin.vertices, subject.skin.faces
        if len(faces) > _MAX_FACES:
            raise ValueError(
                f"The mesh has {len(faces):,} faces, and a page holds {_MAX_FACES:,}. Draw a still picture."
            )
        while 2 * len(faces) < _NODES:  # the fit varies within a coarse face
            vertices, faces = subdivide(vertices, faces)[:2]
        return vertices, vertices, faces
    if not (isinstance(geometry, LonLat | Angles) and X.shape[1] == 2):
        embedded = geometry.embed(X[::stride])
        return X[::stride], embedded @ leading_axes(embedded), None
    sphere = isinstance(geometry, LonLat)
    west, east, south, north = region_of(geometry.in_degrees(X)) if sphere else (-180, 180, -180, 180)
    H = int(np.sqrt(_NODES / 2))
    W = 2 * H
    degrees = grid(np.linspace(west, east, W), np.linspace(south, north, H))
    corner = np.arange(W * H).reshape(H, W)[:-1, :-1].reshape(-1, 1, 1)
    faces = (corner + np.array([[0, 1, W + 1], [0, W + 1, W]])).reshape(-1, 3)
    u, v = np.radians(degrees).T
    ring = (0 if sphere else 2.2) + np.cos(v)
    return geometry.from_degrees(degrees), np.c_[ring * np.cos(u), ring * np.sin(u), np.sin(v)], faces


def _eye(positions: FloatArray, subject: Subject) -> dict[str, Any]:
    """Face a region of the globe, which could otherwise be seen from behind."""
    middle = positions.mean(axis=0)
    if isinstance(subject.geometry, LonLat) and np.linalg.norm(middle) > 0.4:
        return {"eye": dict(zip("xyz", 2.2 * middle / np.linalg.norm(middle), strict=True))}
    return {}


def _traces(
    quantity: Quantity,
    points: FloatArray,
    positions: FloatArray,
    faces: IntArray | None,
    names: tuple[str, ...],
    label: str,
) -> list[dict[str, Any]]:
    """Return a coloured trace where the quantity has values, and a grey one where it has none."""
    known = np.isfinite(quantity.values)
    values, cmap = np.where(known, quantity.values, 0), colours_of(quantity)
    low, high = quantity.limits
    if low is None and known.any():
        low, high = values[known].min(), values[known].max()
    bar: dict[str, Any] = {
        "title": {"text": _text(label), "side": "right"},
        "exponentformat": "e",
        "len": 0.8,
    }
    steps = len(quantity.classes) or 64
    scale = [[(i + end) / steps, to_hex(cmap((i + 0.5) / steps))] for i in range(steps) for end in (0, 1)]
    if quantity.classes:
        bar |= {"tickvals": list(range(steps)), "ticktext": [_text(name) for name in quantity.classes]}
    colouring = {"colorscale": scale, "cmin": low, "cmax": high, "colorbar": bar}
    shown = points.shape[1] if points.shape[1] <= 4 else 0
    hover = ["<b>%{customdata[0]:.6g}</b>"] + [
        f"{_text(names[j])}: %{{customdata[{j + 1}]:.6g}}" for j in range(shown)
    ]
    hovered = np.c_[values, points[:, :shown]].astype(np.float32)

    traces = []
    for coloured in (True, False):
        part = (known if faces is None else known[faces].all(axis=1)) == coloured
        if not part.any():
            continue
        trace: dict[str, Any]
        if faces is None:
            rows = np.flatnonzero(part)
            paint: dict[str, Any] = (
                colouring | {"color": values[rows]} if coloured else {"color": to_hex(BLANK)}
            )
            size = float(np.clip(400 / np.sqrt(len(points)), 2, 7))
            trace = {"type": "scatter3d", "mode": "markers", "marker": paint | {"size": size}}
        else:
            rows, corners = np.unique(faces[part], return_inverse=True)
            trace = colouring | {"intensity": hovered[rows, 0]} if coloured else {"color": to_hex(BLANK)}
            trace |= dict(
                zip("ijk", corners.reshape(-1, 3).T.astype(np.min_scalar_type(len(rows))), strict=True)
            )
            # Smooth shading would need the faces to be wound the same way.
            trace |= {"type": "mesh3d", "flatshading": True, "lighting": _LIGHTING}
        trace |= dict(zip("xyz", positions[rows].T, strict=True))
        if coloured:
            trace |= {"customdata": hovered[rows], "hovertemplate": "<br>".join(hover) + "<extra></extra>"}
        traces.append(trace if coloured else trace | {"hoverinfo": "skip"})
    return traces


def _text(text: str) -> str:
    """Keep plotly from reading users' text as tags, formulas or template fields."""
    return html.escape(text, quote=False).replace("$", "&#36;").replace("%", "&#37;")
