"""Tables of text. The wanted column names find the header and the delimiter, so neither is guessed."""

import csv
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from charset_normalizer import from_bytes

from .._util import FloatArray
from ._numbers import CellError, days, is_date, is_number, parse_columns
from ._table import MissingColumnError, Table, find_column, folded, unused_name

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
_HEADER_LINES = 1000
# Any run of blanks is one delimiter, and is tried last.
_DELIMITERS = "\t;,| "
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
# What a spreadsheet would run as a formula: a leading operator, unless only a number follows.
_FORMULA = re.compile(r"\s*(?:[=@]|[+-](?![\d\s.,eE]*$|[\d.,]+[eE][+-]\d+$|-$|(?i:inf|nan)$))")

Row = tuple[str, ...]


class Style(NamedTuple):
    """How a table is written."""

    delimiter: str = ","
    decimal: str = "."
    encoding: str = "utf-8"


def _reader(lines: Iterable[str], delimiter: str) -> Any:
    if delimiter == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _rows_from(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    """Yield the rows of `lines`. NumPy and CloudCompare write the first, the header, as a comment."""
    with suppress(csv.Error):
        yield from _reader([re.sub(r"^(# +|#(?=\w)|//)", "", lines[0]), *lines[1:]], delimiter)


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _holds_data(row: list[str], columns: list[int]) -> bool:
    return max(columns) < len(row) and 2 * sum(_is_value(row[i]) for i in columns) > len(columns)


def _find_header(lines: list[str], wanted: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the line on which the data starts, the delimiter, and the names of the columns.

    Without a line that has all `wanted` names, the answer is the line most like one, for an error to quote.
    """
    numbered = all(name.isdecimal() for name in wanted)
    keys, best, header = list(map(folded, wanted)), (-1, 0), (0, ",", [""])
    for number, delimiter in product(range(len(lines)), _DELIMITERS):
        rows = _rows_from(lines[number : number + 8], delimiter)
        names = next(rows, [])
        position = {folded(name): i for i, name in enumerate(names)}
        columns = [position[key] for key in keys if key in position]
        start = number + 1 + sum(name.count("\n") for name in names)
        if len(columns) == len(keys) and not (numbered and number):
            # A title can mention the names too, but no numbers line up below them.
            if any(
                _holds_data(row, columns) and (delimiter != " " or len(row) == len(names)) for row in rows
            ):
                return start, delimiter, names
        elif numbered and "0" not in wanted and _holds_data(names, [int(name) - 1 for name in wanted]):
            above = next(_rows_from([lines[number - 1] if number else ""], delimiter), [])
            return number, delimiter, above if len(above) == len(names) else [""] * len(names)
        score = (len(columns), 1 if delimiter == " " and names[1:] else len(set(names) - {""}))
        if score > best and not all(map(is_number, re.split(r"[\s;,|]+", lines[number].strip()))):
            best, header = score, (start, delimiter, names)
    return header


def _encoding(path: Path) -> str:
    # With no chunk of text to judge, the first encoding that fits wins. By its looks, a valid UTF-8 header
    # with a Greek letter would pass for Windows-1252.
    found = from_bytes(path.read_bytes(), steps=1, chunk_size=0, cp_isolation=_ENCODINGS).best()
    if found is None or "\0\0\0" in str(found)[:1000]:
        raise ValueError(f"{path} is no text file. Save the table as CSV or TSV in UTF-8, or as NPZ.")
    return "utf-8-sig" if found.bom and found.encoding == "utf_8" else found.encoding


def _is_comment(row: list[str], width: int) -> bool:
    """Tell a comment from a full row that starts with a label such as #7, or with #N/A."""
    return row[0].startswith(("#", "```")) and (len(row) != width or row[0][:2].strip() == "#")


def _to_width(row: list[str], width: int, delimiter: str) -> Row:
    """Add or drop empty cells at the end. Between blanks, there is no telling which cell is missing."""
    if "".join(row[width:]).strip() or delimiter == " ":
        remedy = "Write NaN in empty cells" if len(row) < width else "Quote cells that hold the delimiter"
        raise csv.Error(f"it has {len(row)} cells but the header has {width}. {remedy}")
    return tuple((row + [""] * width)[:width])


def _remarks(rows: list[Row], used: list[int]) -> tuple[int, ...]:
    """Find units under the header and totals at the foot, which are part of the table but are no points."""
    found = [0] if rows[1:] and not any(_is_value(rows[0][i]) for i in used) else []
    for index in range(len(rows) - 1, 0, -1):
        if not _SUMMARY.fullmatch(next(filter(None, map(str.strip, rows[index])))):
            break
        found.append(index)
    return tuple(found)


class TextTable(Table):
    """A table whose cells stay the text that they were, so that they can be written back unchanged.

    Parameters
    ----------
    path : Path
        The file.
    wanted : sequence of str
        Names that the header must have, or else numbers of columns, counted from one.
    decimal : {".", ","} or None
        The decimal mark, for cells that fit both.
    """

    def __init__(self, path: Path, wanted: Sequence[str], decimal: str | None) -> None:
        self.path, self._decimal, encoding = path, decimal, _encoding(path)
        with path.open(encoding=encoding, newline="") as file:
            start, delimiter, self.names = _find_header(list(islice(file, _HEADER_LINES)), wanted)
            self.style, numbered = Style(delimiter, ".", encoding), all(name.isdecimal() for name in wanted)
            self._by_number = numbered and not set(wanted) <= set(self.names)
            if not any(self.names):
                if not numbered:
                    raise MissingColumnError(
                        f"{path} has no header, so no column {wanted[0]!r}. Add one, or go by number."
                    )
                self.names = [str(i + 1) for i in range(len(self.names))]
            used = [self._position(name) for name in wanted]
            file.seek(0)
            rows = self._read_rows(islice(file, start, None), start, used)
        if not rows:
            raise ValueError(f"{path} has a header but no rows.")
        self.columns = [[row[i] for row in rows] for i in range(len(self.names))]
        self.remarks = _remarks(rows, used)

    def _position(self, name: str) -> int:
        if self._by_number and 0 < int(name) <= len(self.names):
            return int(name) - 1
        return find_column(name, self.names, self.path)

    def _read_rows(self, lines: Iterable[str], start: int, used: list[int]) -> list[Row]:
        """Return the rows that are neither blank nor comments, and note the line on which each starts."""
        delimiter, width = self.style.delimiter, len(self.names)
        reader, rows, line = _reader(lines, delimiter), [], start + 1
        self._lines = array("q")
        try:
            for row in reader:
                if start + reader.line_num > line:
                    inside = [text.split(delimiter) for cell in row for text in cell.splitlines()[1:]]
                    if any(_holds_data(cells, used) for cells in inside):
                        raise csv.Error("it opens a quote that swallows the rows below. Close the quote")
                if "".join(row).strip() and not _is_comment(row, width):
                    rows.append(tuple(row) if len(row) == width else _to_width(row, width, delimiter))
                    self._lines.append(line)
                line = start + reader.line_num + 1
        except csv.Error as error:
            raise ValueError(f"Cannot read line {line} of {self.path}: {error}.") from error
        return rows

    def _without_remarks(self, position: int) -> list[str]:
        cells = self.columns[position].copy()
        for index in self.remarks:
            cells[index] = ""
        return cells

    def labels(self, names: Sequence[str]) -> list[str]:
        return [self.names[self._position(name)].strip() or name for name in names]

    def numbers(self, names: Sequence[str]) -> FloatArray:
        columns = [self._without_remarks(self._position(name)) for name in names]
        try:
            dates = {i: days(cells, i) for i, cells in enumerate(columns) if any(map(is_date, cells[:100]))}
            plain = [[""] * len(cells) if i in dates else cells for i, cells in enumerate(columns)]
            values, decimal = parse_columns(plain, self.style.delimiter, self._decimal)
        except CellError as error:
            cell, label = columns[error.column][error.row][:40], self.labels(names)[error.column]
            raise ValueError(f"{cell!r} in column {label!r}, {self.where(error.row)}, {error}") from error
        self.style = self.style._replace(decimal=decimal)
        for i, column in dates.items():
            values[:, i] = column
        return values

    def where(self, row: int) -> str:
        return f"on line {self._lines[row]} of {self.path}"

    def typed(self) -> dict[str, np.ndarray]:
        """Return the columns as arrays: numbers where nothing is lost by that, and otherwise text."""
        arrays: dict[str, np.ndarray] = {}
        for position, (name, cells) in enumerate(zip(self.names, self.columns, strict=True)):
            values = np.array(cells)
            # Leading zeros and long runs of digits mark a label.
            if any(map(is_number, cells)) and not any(re.match(r"0\d+$|\d{16}", cell) for cell in cells):
                with suppress(CellError):
                    values = parse_columns([self._without_remarks(position)], *self.style[:2])[0][:, 0]
            arrays[unused_name(name.strip() or str(position + 1), arrays)] = values
        return arrays


def _cells(values: Sequence[str] | np.ndarray, decimal: str) -> Iterable[str]:
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        # Both repr and NumPy print the fewest digits that give the number back; repr is faster.
        text = map(repr, values.tolist()) if values.dtype == np.float64 else values.astype(str).tolist()
        return ("" if cell == "nan" else cell.replace(".", decimal) for cell in text)
    return ("'" + cell if _FORMULA.match(cell) else cell for cell in map(str, values))


def write_text(path: Path, columns: Sequence[tuple[str, Any]], style: Style) -> None:
    """Write named columns of numbers or text. Text that a spreadsheet would run gets a leading quote."""
    with path.open("w", newline="", encoding=style.encoding) as file:
        writer = csv.writer(file, delimiter=style.delimiter)
        writer.writerow(_cells([name for name, _ in columns], style.decimal))
        writer.writerows(zip(*(_cells(values, style.decimal) for _, values in columns), strict=True))
