"""The elements of a PLY file. trimesh reads binary ones only if all their faces have the same size."""

import re
import struct
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

#: The format's names for numbers, and NumPy's. It also has names such as ``float32``, which are NumPy's own.
PLY_TYPES = {
    "char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2",
    "int": "i4", "uint": "u4", "float": "f4", "double": "f8",
}  # fmt: skip
_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}


class _Property(NamedTuple):
    name: str
    dtype: np.dtype
    length: np.dtype | None  # of the number that starts a list

    @property
    def is_list(self) -> bool:
        return self.length is not None


def read_ply(raw: bytes) -> dict[str, dict[str, Any]]:
    """Return each element's properties: arrays (n,), or for lists an array (n, m) or a list of n rows."""
    end = re.search(rb"[\r\n]end_header[ \t]*(\r\n?|\n)", raw)
    if end is None:
        raise ValueError("it has no header")
    order, elements = "", []
    for line in raw[: end.start()].decode(errors="replace").splitlines():
        match line.split():
            case ["format", name, *_]:
                order = _ORDERS[name]
            case ["element", name, number]:
                properties: list[_Property] = []
                elements.append((name, int(number), properties))
            case ["property", "list", length, kind, name]:
                properties.append(_Property(name, _dtype(kind, order), _dtype(length, order)))
            case ["property", kind, name]:
                properties.append(_Property(name, _dtype(kind, order), None))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"its header has the line {line!r}")
    position, found = end.end(), {}
    lines = filter(bytes.strip, [] if order else raw[position:].splitlines())
    for name, count, properties in elements:
        if not count:
            continue
        if not properties:
            raise ValueError(f"its header gives '{name}' no properties")
        try:
            if order:
                columns, position = _binary(raw, position, count, properties, order)
            else:
                columns = _text(lines, count, properties)
        except (ValueError, LookupError, struct.error) as error:
            raise ValueError(f"its header announces {count} of '{name}', but {error}") from error
        found[name] = {
            p.name: column if p.is_list else np.asarray(column).astype(p.dtype.newbyteorder("="))
            for p, column in zip(properties, columns, strict=True)
        }
    return found


def _dtype(name: str, order: str) -> np.dtype:
    return np.dtype(order + np.dtype(PLY_TYPES.get(name, name)).str[1:])


def _text(lines: Iterator[bytes], count: int, properties: list[_Property]) -> list[Any]:
    rows = list(islice(lines, count))
    if len(rows) < count:
        raise ValueError(f"it holds {len(rows)}")
    if not any(p.is_list for p in properties):
        return list(np.loadtxt(rows, usecols=range(len(properties)), ndmin=2).T)
    columns: list[list[Any]] = [[] for _ in properties]
    for row in rows:
        words, at = row.split(), 0
        for column, p in zip(columns, properties, strict=True):
            size = int(words[at]) if p.is_list else 0
            if len(words) <= at + size:
                raise ValueError("one is cut short")
            parse = float if p.dtype.kind == "f" else int
            column.append(list(map(parse, words[at + 1 : at + 1 + size])) if p.is_list else float(words[at]))
            at += 1 + size
    return columns


def _binary(
    raw: bytes, start: int, count: int, properties: list[_Property], order: str
) -> tuple[list[Any], int]:
    """Read all rows at once if their lists are as long as the first row's, and otherwise one by one."""

    def row(position: int) -> tuple[list[Any], int]:
        cells = []
        for p in properties:
            size = 1
            if p.length is not None:
                (size,) = struct.unpack_from(order + p.length.char, raw, position)
                position += p.length.itemsize
            cell = struct.unpack_from(f"{order}{size}{p.dtype.char}", raw, position)
            cells.append(cell if p.is_list else cell[0])
            position += size * p.dtype.itemsize
        return cells, position

    layout: list[Any] = []
    for i, (p, cell) in enumerate(zip(properties, row(start)[0], strict=True)):
        layout += [(f"n{i}", p.length)] * p.is_list + [(str(i), p.dtype, np.shape(cell))]
    if (stop := start + count * np.dtype(layout).itemsize) <= len(raw):
        table = np.frombuffer(raw, layout, count, start)
        if not any(np.ptp(table[f"n{i}"]) for i, p in enumerate(properties) if p.is_list):
            return [table[str(i)] for i in range(len(properties))], stop
    rows, stop = [], start
    for _ in range(count):
        cells, stop = row(stop)
        rows.append(cells)
    return list(zip(*rows, strict=True)), stop
