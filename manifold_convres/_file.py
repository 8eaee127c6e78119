"""The model file: a NumPy archive of plain arrays, and a JSON header that says how they nest.

The names of the record classes and of their fields are part of the format. Renaming one needs a new
`VERSION` and a migration in `read`.
"""

import json
import zipfile
from dataclasses import fields
from os import PathLike
from typing import Any

import numpy as np

from ._atomic import atomic_write
from ._fitted import Fitted
from ._model import Model
from ._spread import Evidence
from .atlas import Charts
from .manifolds import Geometry, as_geometry, restore_geometry
from .solvers import Layer, Networks, Polynomials

FORMAT, VERSION = "manifold_convres", 1
_RECORDS: dict[str, Any] = {
    cls.__name__: cls for cls in (Fitted, Evidence, Model, Layer, Charts, Polynomials, Networks)
}
_DERIVED = ("atlas_", "intrinsic_dim_", "metadata_")


def write(path: str | PathLike[str], estimator: Any, fitted: Fitted, metadata: dict[str, Any]) -> None:
    """Save an estimator's parameters, its fitted attributes and its record."""
    arrays: dict[str, Any] = {}
    objects: list[Any] = []
    seen: dict[int, int] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if value.dtype == object:
                return {"objects": [encode(item) for item in value]}
            arrays[name := str(len(arrays))] = value
            return {"array": name}
        if isinstance(value, list):
            return [encode(item) for item in value]
        if isinstance(value, Geometry) or type(value) in _RECORDS.values():
            if id(value) not in seen:
                if isinstance(value, Geometry):
                    kind, parts = "Geometry", value.state()
                else:
                    kind, parts = (
                        type(value).__name__,
                        {f.name: getattr(value, f.name) for f in fields(value) if f.init},
                    )
                objects.append([kind, {name: encode(part) for name, part in parts.items()}])
                seen[id(value)] = len(objects) - 1
            return {"object": seen[id(value)]}
        return value.item() if isinstance(value, np.generic) else value

    parameters = estimator.get_params(deep=False)
    if estimator.manifold is not None:
        parameters["manifold"] = as_geometry(estimator.manifold)
    if isinstance(estimator.random_state, np.random.Generator | np.random.RandomState):
        parameters["random_state"] = None
    attributes = {k: v for k, v in vars(estimator).items() if k.endswith("_") and k not in _DERIVED}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "kind": estimator._estimator_kind,
        "metadata": metadata,
        "parameters": {name: encode(value) for name, value in parameters.items()},
        "attributes": {name: encode(value) for name, value in attributes.items()},
        "fitted": encode(fitted),
        "objects": objects,
    }
    text = json.dumps(header).encode()
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        np.savez(file, header=np.frombuffer(text, np.uint8), allow_pickle=False, **arrays)


def read(path: str | PathLike[str], classes: dict[str, Any]) -> Any:
    """Rebuild the estimator in a file, as the one of `classes` that its header names."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                header = json.loads(archive["header"].tobytes())
                if header["format"] != FORMAT:
                    raise ValueError("its header names another format")
                if header["version"] <= VERSION:
                    return _rebuild(header, archive, classes)
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            EOFError,
            OSError,
            RuntimeError,
            zipfile.BadZipFile,
        ) as error:
            raise ValueError(f"{path} is not a manifold_convres model, or it is damaged: {error}") from error
    raise ValueError(
        f"{path} has format version {header['version']}, newer than the {VERSION} that this release reads. "
        "Upgrade manifold_convres."
    )


def _rebuild(header: dict[str, Any], archive: Any, classes: dict[str, Any]) -> Any:
    objects: list[Any] = []

    def decode(value: Any) -> Any:
        match value:
            case {"array": name}:
                return archive[name]
            case {"objects": items}:
                return np.array(items, dtype=object)
            case {"object": index}:
                return objects[index]
            case list():
                return [decode(item) for item in value]
        return value

    def decoded(parts: dict[str, Any]) -> dict[str, Any]:
        return {name: decode(part) for name, part in parts.items()}

    for kind, parts in header["objects"]:
        objects.append(
            restore_geometry(decoded(parts)) if kind == "Geometry" else _RECORDS[kind](**decoded(parts))
        )
    fitted = decode(header["fitted"])
    # The kernels do not check their indices, so nothing inconsistent may reach them.
    D, k = fitted.evidence.sites.shape[1], len(fitted.model.scale)
    for charts in fitted.levels:
        charts.check(D)
    for layer in fitted.model.layers:
        layer.check(D, k)
    estimator = classes[header["kind"]](**decoded(header["parameters"]))
    vars(estimator).update(decoded(header["attributes"]), metadata_=header["metadata"])
    return estimator._adopt(fitted)
