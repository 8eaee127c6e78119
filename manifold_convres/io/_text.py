"""Tables of text. The wanted column names find the header and the delimiter, so neither is guessed."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from charset_normalizer import from_bytes

from .._util import FloatArray
from ._numbers import CellError, days, degrees, is_angle, is_date, is_number, parse_columns
from ._table import DAYS, MissingColumnError, Table, find_column, folded, unused_name

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
_HEADER_LINES = 1000
# Any run of blanks is one delimiter, and is tried last.
_DELIMITERS = "\t;,| "
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
# What a spreadsheet would run as a formula: a leading operator, unless only a number follows.
_FORMULA = re.compile(r"\s*(?:[=@]|[+-](?![\d\s.,eE]*$|[\d.,]+[eE][+-]\d+$|-$|(?i:inf|nan)$))")

_UNCLOSED = "it opens a quote that swallows the rows below. Close the quote"
# NumPy, CloudCompare, GSTools and PLUMED write the header as a comment.
_COMMENTED = re.compile(r"#! FIELDS |# +|#(?=\w)|//")
# How other formats start: binary ones, JSON, XML, and ESRI's and Surfer's grids.
_OTHER = re.compile(
    r'(?s).{0,999}(\0\0\0|[\1-\6\16-\31])|\s*(\[?\s*\{\s*"|<[?!a-zA-Z]+[\s>]*\w.*>|(?i:ncols)\s+\d|DSAA\s)'
)


class Style(NamedTuple):
    """How a table is written."""

    delimiter: str = ","
    decimal: str = "."
    encoding: str = "utf-8"


def decode(path: Path, content: bytes) -> tuple[str, str]:
    """Return the text of a table, and its encoding."""
    # With no chunk of text to judge, the first encoding that fits wins. By its looks, a valid UTF-8 header
    # with a Greek letter would pass for Windows-1252.
    found = from_bytes(content, steps=1, chunk_size=0, cp_isolation=_ENCODINGS).best()
    if found is None or _OTHER.match(text := str(found), endpos=2000):
        raise ValueError(
            f"{path} is no text table, and its format is not read. Use CSV, Parquet, xlsx or NetCDF."
        )
    return text, "utf-8-sig" if found.bom and found.encoding == "utf_8" else found.encoding


def _rows_from(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    """Yield the rows of a few `lines`, of which the first may be the header."""
    if mark := _COMMENTED.match(lines[0]):
        header = lines[0][mark.end() :]
        lines = [header.replace(", ", " ") if delimiter == " " else header, *lines[1:]]
    if delimiter == " ":
        lines = [line.strip().replace("\t", " ") for line in lines]
    with suppress(csv.Error):
        yield from csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell) or is_angle(cell)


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


def _remarks(cells: np.ndarray, used: list[int]) -> tuple[int, ...]:
    """Find units under the header and totals at the foot, which are part of the table but are no points."""
    found = [0] if len(cells) > 1 and not any(map(_is_value, cells[0, used])) else []
    for index in range(len(cells) - 1, 0, -1):
        if not _SUMMARY.fullmatch(next(filter(None, map(str.strip, cells[index])))):
            break
        found.append(index)
    return tuple(found)


def _widest(body: str, delimiter: str) -> tuple[int, int]:
    """Return the most cells in any row, and that row."""
    quoted = rf'"(?<![^\s{re.escape(delimiter)}].)[^"]*(?:""[^"]*)*"'
    lines = re.sub(quoted, ".", body).splitlines() or [""]
    counts = [len(line.split()) if delimiter == " " else 1 + line.count(delimiter) for line in lines]
    return max(counts), int(np.argmax(counts))


def _is_comment(row: np.ndarray, used: list[int], ragged: bool) -> bool:
    """Tell a comment, or GMT's segment header, from a full row that starts with #7, #N/A or > 5."""
    marked = row[0].startswith(("#", ">", "```"))
    return marked and (
        ragged or row[0] == ">" or row[0][:2].strip() == "#" or not any(map(_is_value, row[used]))
    )


class TextTable(Table):
    """A table whose cells stay the text that they were, so that they can be written back unchanged.

    Parameters
    ----------
    path : Path
    text, encoding : str
    wanted : sequence of str
        Names that the header must have, or else numbers of columns, counted from one.
    decimal : {".", ","} or None
        The decimal mark, for cells that fit both.
    hemispheres : mapping
        The columns that are in degrees, each with the letters that it may have.
    """

    def __init__(
        self,
        path: Path,
        text: str,
        encoding: str,
        wanted: Sequence[str],
        decimal: str | None,
        hemispheres: Mapping[str, str],
    ) -> None:
        self.path, self._decimal, self._hemispheres, self.attributes = path, decimal, hemispheres, {}
        top = list(islice(io.StringIO(text[: 2**24], newline=""), _HEADER_LINES))
        self._start, delimiter, self.names = _find_header(top, wanted)
        self.style, numbered = Style(delimiter, ".", encoding), all(name.isdecimal() for name in wanted)
        self._by_number = numbered and not set(wanted) <= set(self.names)
        if not any(self.names):
            if not numbered:
                raise MissingColumnError(
                    f"{path} has no header, so no column {wanted[0]!r}. Add one, or go by number."
                )
            self.names = [str(i + 1) for i in range(len(self.names))]
        used = [self._position(name) for name in wanted]
        cells = self._read_cells(text[sum(map(len, top[: self._start])) :], used)
        if not len(cells):
            raise ValueError(f"{path} has a header but no rows.")
        self.columns, self.remarks = [column.tolist() for column in cells.T], _remarks(cells, used)

    def _position(self, name: str) -> int:
        if self._by_number and 0 < int(name) <= len(self.names):
            return int(name) - 1
        return find_column(name, self.names, self.path)

    def _read_cells(self, body: str, used: list[int]) -> np.ndarray:
        """Return the rows that are neither blank nor comments, and note the line on which each starts."""
        import pandas as pd

        delimiter, width = self.style.delimiter, len(self.names)
        # pandas pads every row to the widest, which must therefore not be a long comment.
        cut = r" \t" if delimiter == " " else re.escape(delimiter)
        long_comment = rf'[#>](?<![^\r\n].)(?:[^\r\n"{cut}]*+[{cut}]++){{{width + 1}}}[^\r\n"]*(?![^\r\n])'
        most, row = _widest(body := re.sub(long_comment, "", body), delimiter)
        if (most := max(width, most)) > 2 * width + 100:
            raise self._unreadable(row, f"it has {most} cells but the header has {width}")
        try:
            cells = pd.read_csv(
                io.StringIO(delimiter.join("." * most) + "\n" + body), sep=delimiter.replace(" ", r"\s+"),
                header=None, dtype=object, na_filter=False, skip_blank_lines=False, skipinitialspace=True,
            ).to_numpy()[1:]  # fmt: skip
        except pd.errors.ParserError as error:
            if opened := re.search(r"string starting at row (\d+)", str(error)):
                raise self._unreadable(int(opened[1]) - 1, _UNCLOSED) from error
            raise ValueError(f"Cannot read {self.path}: {error}") from error
        starts = [0]
        for own in cells if len(cells) < len(body.splitlines()) else []:  # some cell has line breaks
            inside = [text.split(delimiter) for cell in own for text in cell.splitlines()[1:]]
            if any(_holds_data(swallowed, used) for swallowed in inside):
                raise self._unreadable(starts[-1], _UNCLOSED)
            starts.append(starts[-1] + 1 + len(inside))
        self._lines: Any = np.array(starts[:-1] or range(len(cells)))
        # Between blanks, there is no telling which cell of a short row is missing.
        ragged = (cells[:, width:] != "").any(axis=1) | (delimiter == " ") & (cells[:, width - 1] == "")
        kept, firsts = np.ones(len(cells), bool), cells[:, 0].astype("U1")
        for row in np.flatnonzero(ragged | np.isin(firsts, ["", "\t", "#", ">", "`"])):
            own = cells[row]
            kept[row] = "".join(own).strip() and not _is_comment(own, used, ragged[row])
            if kept[row] and ragged[row] and (delimiter == " " or "".join(own[width:]).strip()):
                count = 1 + np.flatnonzero(own != "")[-1]
                remedy = (
                    "Write NaN in empty cells" if count < width else "Quote cells that hold the delimiter"
                )
                raise self._unreadable(
                    self._lines[row], f"it has {count} cells but the header has {width}. {remedy}"
                )
        self._lines = self._lines[kept]
        return cells[kept, :width]

    def _unreadable(self, line: int, reason: str) -> ValueError:
        return ValueError(f"Cannot read line {self._start + 1 + line} of {self.path}: {reason}.")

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
            special = {}
            for i, (name, cells) in enumerate(zip(names, columns, strict=True)):
                if any(map(is_date, some := [*cells[:100], *cells[:: 1 + len(cells) // 100]])):
                    special[i], self.attributes[self.labels(names)[i]] = days(cells, i), DAYS
                elif name in self._hemispheres and any(map(is_angle, some)):
                    special[i] = degrees(cells, i, self._hemispheres[name])
            plain = [[""] * len(cells) if i in special else cells for i, cells in enumerate(columns)]
            values, decimal = parse_columns(plain, self.style.delimiter, self._decimal)
        except CellError as error:
            cell, label = columns[error.column][error.row][:40], self.labels(names)[error.column]
            raise ValueError(f"{cell!r} in column {label!r}, {self.where(error.row)}, {error}") from error
        self.style = self.style._replace(decimal=decimal)
        for i, column in special.items():
            values[:, i] = column
        return values

    def where(self, row: int) -> str:
        return f"on line {self._start + 1 + self._lines[row]} of {self.path}"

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
