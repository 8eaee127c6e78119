"""From the ``manifold`` parameter, or from a model file, to a geometry."""

from typing import Any

from ._angles import Angles, LonLat
from ._geometry import Geometry, State
from ._product import Column, Product
from ._quaternions import Quaternions
from ._space import Space
from .mesh import Mesh, from_pyvista

_KINDS: dict[str, type[Geometry]] = {
    kind.__name__: kind for kind in (Geometry, LonLat, Angles, Quaternions, Space, Mesh, Column, Product)
}


def as_geometry(manifold: Any) -> Geometry:
    """Return the geometry for None, a `Geometry`, a geomstats space, or a mesh of trimesh or PyVista."""
    if manifold is None:
        return Geometry()
    if isinstance(manifold, Geometry):
        return manifold
    # Going by name spares every user the import of slow libraries.
    ancestors = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(manifold).__mro__}
    if ("geomstats", "Manifold") in ancestors:
        return Space.from_geomstats(manifold)
    if ("trimesh", "Trimesh") in ancestors:
        return Mesh(manifold.vertices, manifold.faces)
    if ("pyvista", "DataSet") in ancestors:
        return Mesh(*from_pyvista(manifold))
    if isinstance(manifold, type):
        raise ValueError(
            f"manifold is the class {manifold.__name__}; pass an instance: {manifold.__name__}(...)."
        )
    raise ValueError(
        f"manifold={manifold!r} is not a manifold. Pass None, a geomstats space, a trimesh or PyVista mesh, "
        "or one of LonLat(), Angles(), Quaternions(), Mesh.load(path) and Product(...) "
        "from manifold_convres.manifolds."
    )


def restore_geometry(state: State) -> Geometry:
    """Rebuild a geometry from its `Geometry.state`. Only this package's own classes are ever created."""
    kind = str(state.get("kind"))
    if kind not in _KINDS:
        raise ValueError(f"Unknown manifold {kind!r}; this release knows {', '.join(_KINDS)}.")
    try:
        return _KINDS[kind].from_state(state)
    except (KeyError, IndexError, TypeError) as error:
        raise ValueError(f"The stored {kind} is incomplete or damaged: {error}") from error
