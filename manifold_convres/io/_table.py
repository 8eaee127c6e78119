"""Named columns, from whichever kind of file they came."""

import difflib
import importlib
import re
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._util import FloatArray, IntArray
from ..manifolds import MAX_FILE_BYTES, PointError

#: The attributes of a column of dates, once it is numbers.
DAYS = {"units": "days since 1970-01-01"}


class Field(NamedTuple):
    """A new column."""

    values: np.ndarray
    attributes: Mapping[str, str] = {}
    group: str | None = None  # the vector or tensor of which it is a component


class MissingColumnError(ValueError):
    """A file lacks a column that was asked for."""


def require(module: str, files: str, extra: str) -> Any:
    """Import an optional reader, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f"{files} need {package}: pip install 'manifold_convres[{extra}]'") from error


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Name the file in whatever a library raises on a damaged one."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"Cannot read {path} as {kind}: {error}") from error


def check_size(path: Path, size: float) -> None:
    """Refuse a file that unpacks to this many bytes, if that is past the limit."""
    if size > MAX_FILE_BYTES:
        raise ValueError(f"{path} unpacks to more than it may: the limit is {MAX_FILE_BYTES // 2**30} GiB.")


def check_archive(path: Path, kind: str) -> None:
    with reading(path, kind), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    check_size(path, size)


def scalar_columns(fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Split each field of shape (n, k) into columns called ``name_0``, ``name_1`` and so on."""
    return {
        name if values.ndim == 1 else f"{name}_{index}": column
        for name, values in fields.items()
        for index, column in enumerate(values.reshape(len(values), -1).T)
    }


def counted(count: int, noun: str) -> str:
    """Return "1 row" or "1,200 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def folded(name: str) -> str:
    """Return what is left of a name without its letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_column(name: str, names: Sequence[str], path: Path) -> int:
    """Return the one position of `name` in `names`: as it is spelt, or else in another case or spacing."""
    found = [i for i, other in enumerate(names) if other.strip() == name]
    found = found or [i for i, other in enumerate(names) if folded(other) == folded(name)]
    if len(found) > 1:
        raise ValueError(f"{path} has {len(found)} columns called {name!r}. Rename all but one.")
    if not found:
        close = difflib.get_close_matches(name, names, n=1)
        listed = ", ".join(repr(other.strip()[:30]) for other in names[:20]) + (", ..." if names[20:] else "")
        raise MissingColumnError(
            f"{path} has no column {name!r}; it has {listed or 'none'}."
            + (f" Did you mean {close[0].strip()!r}?" if close else "")
        )
    return found[0]


def unused_name(name: str, taken: Iterable[str]) -> str:
    """Return `name`, with a number added if that keeps it from replacing another column."""
    taken = set(map(folded, taken))
    options = (name, *(f"{name}_{number}" for number in range(2, len(taken) + 2)))
    return next(option for option in options if folded(option) not in taken)


@dataclass
class Table:
    """Arrays that share their first axis: the vertices of a mesh, the nodes of a grid, or typed columns.

    Attributes
    ----------
    path : Path
        The file that it came from, for messages.
    arrays : dict of str to ndarray
        Columns of shape (n,), or blocks of columns of shape (n, k).
    remarks : tuple of int
        Rows that hold units or totals, and read as empty.
    elsewhere : tuple of str
        Further names in the file, for an error to list.
    attributes : dict
        The units and long names that are known, by column.
    """

    path: Path
    arrays: dict[str, np.ndarray]
    remarks: tuple[int, ...] = field(default=(), kw_only=True)
    elsewhere: tuple[str, ...] = field(default=(), kw_only=True)
    attributes: dict[str, dict[str, str]] = field(default_factory=dict, kw_only=True)

    def _select(self, name: str) -> dict[str, np.ndarray]:
        """Return the column called `name`, or those of the block called so."""
        known = self.arrays | scalar_columns(
            {key: a for key, a in self.arrays.items() if a.ndim == 2 and a.size}
        )
        options = [*known, *(other for other in self.elsewhere if folded(other) != folded(name))]
        name = options[find_column(name, options, self.path)]
        values = known[name]
        if values.dtype.kind == "M":
            values, self.attributes[name] = (values - np.datetime64(0, "s")) / np.timedelta64(1, "D"), DAYS
        if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or not values.size:
            raise ValueError(
                f"{name!r} in {self.path} is no column of numbers: {values.dtype} {values.shape}."
            )
        return scalar_columns({name: values})

    def labels(self, names: Sequence[str]) -> list[str]:
        """Return what the file calls each column that `names` stand for."""
        return [label for name in names for label in self._select(name)]

    def numbers(self, names: Sequence[str]) -> FloatArray:
        """Return the named columns, of shape (n, k), with NaN in empty cells."""
        (first, n_rows), *others = [(name, len(c)) for name in names for c in self._select(name).values()]
        for name, length in others:
            if length != n_rows:
                raise ValueError(
                    f"In {self.path}, {first!r} has {n_rows:,} rows but {name!r} has {length:,}."
                )
        return np.stack([c for name in names for c in self._select(name).values()], axis=1, dtype=float)

    def typed(self) -> dict[str, np.ndarray]:
        """Return the columns as arrays."""
        return self.arrays

    def where(self, row: int) -> str:
        """Say where a row is in the file."""
        return f"at index {row} of {self.path}"

    @contextmanager
    def pointing_at(self, rows: IntArray) -> Iterator[None]:
        """Reword an error about some of the chosen `rows`, so that it points into the file."""
        try:
            yield
        except PointError as error:
            message = re.sub(r"at index (\d+)", lambda match: self.where(rows[int(match[1])]), str(error))
            raise ValueError(message) from error


def read_npz(path: Path) -> Table:
    """Read the arrays of an NPZ file. Nothing in it is ever run."""
    check_archive(path, kind := "an NPZ file of plain arrays")
    with reading(path, kind), np.load(path, allow_pickle=False) as archive:
        return Table(path, {name: np.asarray(archive[name]) for name in archive})


def write_npz(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write `arrays` under any names; ``np.savez`` would take a column called "file" for its argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)
