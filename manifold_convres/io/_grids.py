"""Grids: regular ones in a model's coordinates, and those of NetCDF files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._util import FloatArray
from ..manifolds import Angles, Geometry, LonLat, Product, as_geometry
from ._numbers import CellError, days, is_date
from ._table import DAYS, Field, Table, check_size, find_column, reading, require, unused_name

MAX_GRID_POINTS = 60_000_000
_KEPT = ("units", "long_name", "standard_name")


class Axis(NamedTuple):
    """One column of a model."""

    kind: str  # "lon", "lat", "angle", "plain", or "other" if it is not free to vary alone
    per_degree: float = 1.0  # the model's units, for the first three


def axes_of(manifold: Any, count: int) -> list[Axis]:
    """Return what each of a model's `count` columns is."""
    geometry = as_geometry(manifold)
    if isinstance(geometry, Product):
        return [
            axis
            for pair in zip(geometry.factors, geometry.counts(count), strict=True)
            for axis in axes_of(*pair)
        ]
    if isinstance(geometry, LonLat | Angles):
        kinds = ["lon", "lat"] if isinstance(geometry, LonLat) else ["angle"] * count
        return [Axis(kind, 1.0 if geometry.degrees else np.pi / 180) for kind in kinds]
    free = type(geometry) is Geometry or geometry.dim == count or getattr(geometry, "solid", False)
    return [Axis("plain" if free else "other")] * count


def hemispheres(manifold: Any, names: Sequence[str], count: int) -> dict[str, str]:
    """Return the columns that are in degrees, each with the letters of its two hemispheres."""
    letters, pairs = (
        {"lon": "EW", "lat": "NS", "angle": ""},
        zip(names, axes_of(manifold, count), strict=False),
    )
    return {name: letters[axis.kind] for name, axis in pairs if axis.kind in letters and axis.per_degree == 1}


@dataclass
class GridTable(Table):
    """The nodes of a grid, as rows. The last of its `dims` runs fastest."""

    coordinates: Any  # an xarray Dataset
    dims: tuple[str, ...]

    @classmethod
    def of(cls, path: Path, data: Any, names: Sequence[str], dims: tuple[str, ...]) -> GridTable:
        """Return the variables `names` of an xarray Dataset, at every node of `dims`."""
        sizes = {dim: data.sizes[dim] for dim in dims}
        arrays = {name: data[name].variable.set_dims(sizes).values.ravel() for name in names}
        known = {name: {k: str(v) for k, v in data[name].attrs.items() if k in _KEPT} for name in names}
        return cls(path, arrays, data, dims, attributes=known)

    def where(self, row: int) -> str:
        index = np.unravel_index(row, [self.coordinates.sizes[dim] for dim in self.dims])
        return f"at {', '.join(map('{}[{}]'.format, self.dims, index, strict=True))} of {self.path}"

    def require_spanned(self, coordinates: Sequence[str]) -> None:
        """Refuse a dimension along which no coordinate changes: its slices would pass for repeats."""
        spanned = {dim for name in self.labels(coordinates) for dim in self.coordinates[name].dims}
        for dim in (dim for dim in self.dims if dim not in spanned and self.coordinates.sizes[dim] > 1):
            raise ValueError(
                f"In {self.path} the values also vary along {dim!r}. Add --coords {dim}, or cut out one step."
            )

    def dataset(self, fields: Mapping[str, Field]) -> Any:
        """Return the `fields` on the grid, as an xarray Dataset with CF attributes."""
        data = self.coordinates.drop_encoding().copy().assign_attrs(Conventions="CF-1.8")
        projection = [name for name in data.coords if "grid_mapping_name" in data[name].attrs]
        for name, (values, attributes, _) in fields.items():
            own = self.dims, values.reshape([data.sizes[dim] for dim in self.dims]), attributes
            data[name := unused_name(name, map(str, data.variables))] = own
            data[name].encoding |= {"grid_mapping": projection[0]} if projection else {}
        for variable in data.variables.values():
            if variable.dtype.kind == "f" and variable.ndim and np.isfinite(variable.values).any():
                variable.attrs["actual_range"] = np.array(
                    [np.nanmin(variable.values), np.nanmax(variable.values)]
                )
        return data

    def write(self, path: Path, fields: Mapping[str, Field]) -> list[str]:
        """Write the `dataset` as NetCDF, and return the names that the `fields` got."""
        data = self.dataset(fields)
        for name in list(data.variables):
            if (plain := re.sub(r"[^A-Za-z0-9_]", "_", name)) != name:
                data = data.rename({name: unused_name(plain, data.variables)})
        for name in data.coords:  # CF allows no fill value in a coordinate, and NetCDF 3 no long integers
            data[name].encoding = {"_FillValue": None} | (
                DAYS | {"dtype": "f8"} if data[name].dtype.kind == "M" else {}
            )
        data.to_netcdf(path, engine="scipy")
        return list(data.data_vars)


def read_netcdf(path: Path, wanted: Sequence[str]) -> GridTable:
    """Read the `wanted` variables, unpacked, and with NaN for fill values."""
    import xarray

    with path.open("rb") as file:
        classic = file.read(4) in (b"CDF\x01", b"CDF\x02")
    if not classic:
        require("netCDF4", "NetCDF-4 files", "netcdf")
    with reading(path, "a NetCDF file"):
        engine = "scipy" if classic else "netcdf4"
        data = xarray.open_dataset(path, engine=engine, decode_coords="all", decode_timedelta=False)
    with data:
        known = list(map(str, data.variables))
        names = list(dict.fromkeys(known[find_column(name, known, path)] for name in wanted))
        used = {dim for name in names for dim in data[name].dims}
        # The variables that span the most dimensions give their order.
        by_size = sorted(data.variables.values(), key=lambda variable: -variable.ndim)
        dims = tuple(dict.fromkeys(str(dim) for variable in by_size for dim in variable.dims if dim in used))
        check_size(path, 8 * len(names) * np.prod([data.sizes[dim] for dim in dims], dtype=float))
        grid = data.set_coords(names)[names].drop_attrs(deep=False)
        with reading(path, "a NetCDF file"):
            return GridTable.of(path, grid.load(), names, dims)


def make_grid(
    model: Any, names: Sequence[str], step: Any, region: Sequence[Any] | None
) -> tuple[GridTable, FloatArray]:
    """Return a regular grid in the coordinates `names` of `model`, and its nodes in the model's units."""
    import xarray

    axes = axes_of(model.manifold, model.n_features_in_)
    if len(axes) > 3 or any(axis.kind == "other" for axis in axes):
        raise ValueError(
            "A grid needs up to three plain coordinates or angles. Give a file of points instead."
        )
    steps = step.split(",") if isinstance(step, str) else np.ravel(np.array(step, object)).tolist()
    if len(steps) not in (1, len(axes)) or (region is not None and len(region) != 2 * len(axes)):
        raise ValueError(
            f"A grid takes one step or one for each of {', '.join(names)}, and a region two ends for each."
        )
    names = [
        axis.kind if axis.kind in ("lon", "lat") else name for name, axis in zip(names, axes, strict=True)
    ]
    ends = (
        _usual_region(model, axes) if region is None else np.reshape([_end(end) for end in region], (-1, 2))
    )
    lines = [_line(*each, region is None) for each in zip(axes, steps * len(axes), ends, strict=False)]
    if (total := np.prod([count for *_, count in lines])) > MAX_GRID_POINTS:
        raise ValueError(
            f"The grid would have {total:,.0f} points; the limit is {MAX_GRID_POINTS:,}. "
            "Use a larger step or a smaller region."
        )
    nodes = [
        np.round(low + size * np.arange(count), 10 - min(int(np.log10(size)), 0))
        for low, size, count in lines
    ]
    known = getattr(model, "metadata_", {}).get("attributes", {})
    described = zip(names, nodes, _describe(names, axes, known), strict=True)
    data = xarray.decode_cf(xarray.Dataset(coords={name: (name, *rest) for name, *rest in described}))
    table = GridTable.of(Path("the grid"), data, names, tuple(names[::-1]))
    return table, table.numbers(names) * [axis.per_degree for axis in axes]


def _describe(names: Sequence[str], axes: list[Axis], known: Mapping[str, Any]) -> Iterator[dict[str, str]]:
    usual = {
        "lon": {"standard_name": "longitude", "long_name": "longitude", "units": "degrees_east"},
        "lat": {"standard_name": "latitude", "long_name": "latitude", "units": "degrees_north"},
        "angle": {"units": "degree"},
    }
    for name, axis, letter in zip(names, axes, "XYZ", strict=False):
        own = {"long_name": name} | usual.get(axis.kind, known.get(name, {}))
        yield own | {"axis": "T" if own.get("units") == DAYS["units"] else letter}


def _usual_region(model: Any, axes: list[Axis]) -> FloatArray:
    """Return the globe, whole turns, and the samples' range in plain coordinates."""
    geometry, sites = model._fitted.geometry, model._fitted.sites
    rows = sites if (known := geometry.coordinates(sites)) is None else known
    whole = {"lon": (-180, 180), "lat": (-90, 90), "angle": (-180, 180)}
    return np.array(
        [whole.get(axis.kind, (own.min(), own.max())) for axis, own in zip(axes, rows.T, strict=True)]
    )


def _end(value: Any) -> float:
    try:
        return float(days([str(value)], 0)[0] if is_date(str(value)) else value)
    except CellError, TypeError, ValueError:
        raise ValueError(
            f"An end of a region is a number or a date such as 2024-01-31, not {value!r}."
        ) from None


def _line(axis: Axis, step: Any, ends: FloatArray, widen: bool) -> tuple[float, float, float]:
    """Return the first node, the step and the count. A plain range may `widen` to whole steps."""
    found, (low, high) = (
        re.fullmatch(r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)([dms]?)\s*", str(step)),
        ends,
    )
    if not found or not 0 < float(found[1]) < np.inf:
        raise ValueError(f"A grid needs a positive step, such as 0.5, or 30s or 1m of arc; not {step!r}.")
    if found[2] and axis.kind == "plain":
        raise ValueError(
            f"A step of {step} is one of arc. For a plain coordinate, give a number in its own unit."
        )
    size, high = (
        float(found[1]) / {"m": 60, "s": 3600}.get(found[2], 1),
        high + 360 * (high < low and axis.kind in ("lon", "angle")),
    )
    if not 0 <= high - low < (np.inf if axis.kind == "plain" else 360.001) or (
        axis.kind == "lat" and max(-low, high) > 90
    ):
        raise ValueError(
            "A region is the low and the high end of each coordinate, as WEST EAST SOUTH NORTH in degrees."
        )
    if widen and axis.kind == "plain":
        low, high = np.floor(low / size + 1e-9) * size, np.ceil(high / size - 1e-9) * size
    _, digits, last = Decimal(found[1]).normalize().as_tuple()
    if len(digits) > 2 and int(last) < 0 and not found[2] and high > low:
        # A step such as 0.0166667 stands for the one that divides the unit, or else the region.
        exact = (span / max(round(span / size), 1) for span in (1, high - low))
        size = next((own for own in exact if round(own, -int(last)) == size), size)
    return low, size, np.floor((high - low) / size + 1e-6) + 1
