"""Write and read the model file: a NumPy archive of plain arrays, and a JSON header that nests them."""

import json
import os
import zipfile
import zlib
from typing import Any

import numpy as np

from .._util import atomic_write
from ..manifolds import Geometry, as_geometry, restore_geometry
from ..model import Fitted
from ._schema import ATTRIBUTES, FORMAT, RECORDS, VERSION, build

MAX_BYTES = 64 * 2**30
_MOST_INFLATION = 20  # `save` does not compress, and a model that was zipped again shrinks far less
_DAMAGE = (
    ValueError, LookupError, TypeError, AttributeError, EOFError, OSError, RuntimeError,
    zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def write_model(
    path: str | os.PathLike[str], kind: str, estimator: Any, fitted: Fitted, metadata: dict[str, Any]
) -> None:
    """Save an estimator of this `kind`: its parameters, its fitted attributes and its record."""
    arrays: dict[str, Any] = {}
    objects: list[Any] = []
    seen: dict[int, int] = {}
    stored: dict[int, str] = {}
    names = {record.cls: name for name, record in RECORDS.items()}

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if value.dtype == object:
                return {"objects": [encode(item) for item in value]}
            arrays[name := stored.setdefault(id(value), str(len(arrays)))] = value
            return {"array": name}
        if isinstance(value, tuple):
            return {"tuple": encode(list(value))}
        if isinstance(value, list):
            return [encode(item) for item in value]
        if isinstance(value, Geometry) or type(value) in names:
            if id(value) not in seen:
                name = names.get(type(value), "Geometry")
                parts = value.state() if name == "Geometry" else RECORDS[name].parts(value)
                objects.append([name, encoded(parts)])
                seen[id(value)] = len(objects) - 1
            return {"object": seen[id(value)]}
        return value.item() if isinstance(value, np.generic) else value

    def encoded(parts: dict[str, Any]) -> dict[str, Any]:
        return {name: encode(part) for name, part in parts.items()}

    parameters = estimator.get_params(deep=False)
    if estimator.manifold is not None:
        parameters["manifold"] = as_geometry(estimator.manifold)
    if isinstance(estimator.random_state, np.random.Generator | np.random.RandomState):
        parameters["random_state"] = None
    header = {
        "format": FORMAT,
        "version": VERSION,
        "kind": kind,
        "metadata": metadata,
        "parameters": encoded(parameters),
        "attributes": encoded({name: value for name, value in vars(estimator).items() if name in ATTRIBUTES}),
        "fitted": encode(fitted),
        "objects": objects,
    }
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
        _check_size(path, file.tell())


def read_model(path: str | os.PathLike[str], classes: dict[str, Any]) -> tuple[Any, Fitted]:
    """Return the estimator in a file, as the one of `classes` that its header names, and its record."""
    with open(path, "rb") as file:
        _check_size(path, size := os.fstat(file.fileno()).st_size)
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                _check_archive(archive.zip, size)
                header = json.loads(archive["header"].tobytes())
                if header["format"] != FORMAT:
                    raise ValueError("its header names another format")
                if header["version"] <= VERSION:
                    return _rebuild(header, archive, classes)
        except _DAMAGE as error:
            raise ValueError(f"{path} is not a manifold_convres model, or it is damaged: {error}") from error
    raise ValueError(
        f"{path} has format version {header['version']}, newer than the {VERSION} that this release reads. "
        "Upgrade manifold_convres."
    )


def _check_size(path: str | os.PathLike[str], size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(
            f"{path} has {size / 2**30:.0f} GiB; the limit for a model is {MAX_BYTES >> 30} GiB."
        )


def _check_archive(archive: Any, size: int) -> None:
    """Read every member to its end, where alone its checksum is compared. NumPy may stop short of that."""
    members, limit = archive.infolist(), min(MAX_BYTES, _MOST_INFLATION * size)
    if (unpacked := sum(member.file_size for member in members)) > limit:
        raise ValueError(
            f"it unpacks to {unpacked:,} bytes, and the limit for a file of its size is {limit:,}"
        )
    if (name := archive.testzip()) is not None:
        raise ValueError(f"the checksum of {name} is wrong")
    for member in members:
        with archive.open(member) as stream:
            np.lib.format.read_magic(stream)
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
            if np.prod(shape, dtype=object) * dtype.itemsize != member.file_size - stream.tell():
                raise ValueError(f"{member.filename} is not of the size that its header announces")


def _rebuild(header: dict[str, Any], archive: Any, classes: dict[str, Any]) -> tuple[Any, Fitted]:
    objects: list[Any] = []

    def decode(value: Any) -> Any:
        match value:
            case {"array": name}:
                return archive[name]
            case {"objects": items}:
                return np.array(items, dtype=object)
            case {"tuple": items}:
                return tuple(decode(items))
            case {"object": index}:
                return objects[index]
            case list():
                return [decode(item) for item in value]
        return value

    def decoded(parts: dict[str, Any]) -> dict[str, Any]:
        return {name: decode(part) for name, part in parts.items()}

    for name, parts in header["objects"]:
        objects.append(
            restore_geometry(decoded(parts))
            if name == "Geometry"
            else build(name, decoded(parts), header["version"])
        )
    estimator, fitted = classes[header["kind"]](**decoded(header["parameters"])), decode(header["fitted"])
    attributes = {name: value for name, value in header["attributes"].items() if name in ATTRIBUTES}
    vars(estimator).update(decoded(attributes), metadata_=header["metadata"])
    if header["kind"] == "regressor":  # files before version 3 did not record any
        vars(estimator).setdefault("outliers_", np.zeros(0, int))
    # The kernels do not check their indices, so nothing inconsistent may reach them.
    fitted.check(estimator.n_features_in_)
    return estimator, fitted
