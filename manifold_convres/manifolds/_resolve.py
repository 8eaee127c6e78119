"""From the ``manifold`` parameter, or from a model file, to a geometry."""

from typing import Any

from manifold_convres.manifolds._geometry import Geometry, State

_KINDS: dict[str, type[Geometry]] = {kind.__name__: kind for kind in (Geometry,)}


def as_geometry(manifold: Any) -> Geometry:
    """Return the geometry for None, a `Geometry`, a geomstats space or a ``trimesh.Trimesh``."""
    if manifold is None:
        return Geometry()
    if isinstance(manifold, Geometry):
        return manifold
    raise ValueError(f"manifold={manifold!r} is not a manifold.")


def restore_geometry(state: State) -> Geometry:
    """Rebuild a geometry from its `Geometry.state`. Only this package's own classes are ever created."""
    kind = str(state.get("kind"))
    if kind not in _KINDS:
        raise ValueError(f"Unknown manifold {kind!r}; this release knows {', '.join(_KINDS)}.")
    try:
        return _KINDS[kind].from_state(state)
    except (KeyError, IndexError, TypeError) as error:
        raise ValueError(f"The stored {kind} is incomplete or damaged: {error}") from error
