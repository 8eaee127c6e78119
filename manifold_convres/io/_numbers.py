"""Cells of text to numbers, as spreadsheets and people write them."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from .._util import FloatArray

_MISSING = {"", "-", "--", "?", ".", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none"}
# The typographic minus and the en dash; the no-break spaces and apostrophes that group digits.
_PLAIN = str.maketrans("\u2212\u2013\u00a0\u202f\u2009'\u2019", "--     ")
_DATE = re.compile(r"\s*(\d{1,4}([-/.])\d\d?\2\d|\d\d? [A-Za-z]{3} \d{4})")
_DATE_FORMATS = ("ISO8601", "%d %b %Y", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y")
_NUMBER = r"(\d+(?:[.,]\d+)?)"
_SECONDS = rf"(?:['\u2019\u2032:\s]+(?:{_NUMBER}['\"\u2019\u201d\u2033]*)?)?"
_ANGLE = re.compile(rf"([NSEW]?)\s*([+-]?){_NUMBER}(?:[°º:\s]+(?:{_NUMBER}{_SECONDS})?)?\s*([NSEW]?)")
_GROUP = {".": ",", ",": "."}
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?:[1-9]\d{{0,2}}(?:[{group} ]\d{{3}})+|\d+|(?=[{mark}]\d))(?:[{mark}]\d*)?(?:e[+-]?\d+)?"
    )
    for mark, group in _GROUP.items()
}


class CellError(ValueError):
    """A cell that cannot be read, at `row` of `column`."""

    def __init__(self, row: int, column: int, reason: str) -> None:
        super().__init__(reason)
        self.row, self.column = row, column


def _parse(cell: str, mark: str) -> float | None:
    """Read `cell` with this decimal mark: NaN if it is missing, None if it is no number."""
    cell = cell.translate(_PLAIN).strip().lower()
    if cell in _MISSING:
        return math.nan
    if not _PATTERNS[mark].fullmatch(cell):
        return None
    return float(cell.replace(_GROUP[mark], "").replace(" ", "").replace(mark, "."))


def is_number(cell: str) -> bool:
    """Tell whether `cell` holds a number, with either decimal mark."""
    return any(not (value is None or math.isnan(value)) for value in (_parse(cell, "."), _parse(cell, ",")))


def is_date(cell: str) -> bool:
    """Tell whether `cell` starts like a date."""
    return bool(_DATE.match(cell))


def is_angle(cell: str) -> bool:
    """Tell whether `cell` has minutes, a degree sign or a hemisphere."""
    return bool(_ANGLE.fullmatch(cell.strip().upper().replace("\u2212", "-"))) and not is_number(cell)


def degrees(cells: Sequence[str], column: int, letters: str) -> FloatArray:
    """Read angles such as 12°30'15"W. `letters` are those of the positive and the negative hemisphere."""
    values = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        if cell.strip().lower() in _MISSING:
            continue
        if not (found := _ANGLE.fullmatch(cell.strip().upper().replace("\u2212", "-"))):
            raise CellError(row, column, "is no angle. Write 12.5, 12.5W or 12°30'W.")
        before, sign, *parts, after = found.groups("0")
        whole, minutes, seconds = (float(part.replace(",", ".")) for part in parts)
        if (letter := before + after) and letter not in list(letters):
            raise CellError(
                row, column, f"is not {' or '.join(letters) or 'plain'}. Are the columns swapped?"
            )
        if max(minutes, seconds) >= 60 or (letter and sign == "-"):
            raise CellError(row, column, "has a sign beside its letter, or 60 minutes or seconds. Mend it.")
        values[row] = (whole + minutes / 60 + seconds / 3600) * (
            -1 if sign == "-" or letter in ("S", "W") else 1
        )
    return values


def days(cells: Sequence[str], column: int) -> FloatArray:
    """Read dates as days since 1970, in the one format that fits them all. Without a zone they are UTC."""
    import pandas as pd

    cells = ["" if cell.strip().lower() in _MISSING else cell.strip() for cell in cells]
    dates = [pd.to_datetime(cells, format=form, utc=True, errors="coerce") for form in _DATE_FORMATS]
    readings = np.array([(found - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1) for found in dates])
    failed = np.isnan(readings) & np.array([bool(cell) for cell in cells])
    if not len(fitting := readings[~failed.any(axis=1)]):
        raise CellError(failed.argmax(axis=1).max(), column, "is no date like the others. Write 2024-01-31.")
    if (doubtful := np.ptp(fitting, axis=0) > 0).any():
        raise CellError(doubtful.argmax(), column, "could have the day or the month first. Write 2024-01-31.")
    return fitting[0]


def _readings(cells: Sequence[str], column: int) -> dict[str, FloatArray]:
    """Return the column's values under each decimal mark that fits all of its cells."""
    readings, failures = {}, []
    for mark in ".,":
        values: list[float] = []
        for cell in cells:
            if (value := _parse(cell, mark)) is None:
                failures.append(len(values))
                break
            values.append(value)
        else:
            readings[mark] = np.array(values)
    if not readings:
        row = max(failures)
        mixed = "has another decimal mark than the cells above it. Use one mark throughout."
        raise CellError(
            row, column, mixed if is_number(cells[row]) else "is not a number. Mend it or empty it."
        )
    return readings


def _floats(cells: Sequence[str], mark: str) -> FloatArray:
    import pandas as pd

    text = pd.Series(cells if mark == "." else [cell.replace(",", ".") for cell in cells], dtype=object)
    missing = text.isin([form for word in _MISSING for form in (word, word.upper(), word.title())])
    return text.mask(missing, "nan").to_numpy().astype(float)


def parse_columns(
    columns: Sequence[Sequence[str]], delimiter: str, mark: str | None
) -> tuple[FloatArray, str]:
    """Read `k` columns of `n` cells. Return the numbers, of shape (n, k), and the decimal mark found.

    A cell such as 1,234 fits either mark. Its column decides, then `mark`, then the other columns and the
    `delimiter`. Where these leave a doubt, it is a `CellError`.
    """
    # Most tables use one mark and no grouping, and float() reads those ten times as fast as a pattern.
    # It would also take 1_000, which in a table is more likely a label.
    present = {sign for text in map("".join, columns) for sign in ".,_" if sign in text}
    plain = mark or ("," if "," in present and delimiter == ";" else ".")
    if present <= {plain}:
        with suppress(ValueError):
            return np.array([_floats(cells, plain) for cells in columns]).T, plain
    readings = [_readings(cells, column) for column, cells in enumerate(columns)]
    shown = {only for options in readings if len(options) == 1 for only in options}
    chosen = []
    for column, (cells, options) in enumerate(zip(columns, readings, strict=True)):
        first, *others = options.values()
        differ = np.flatnonzero(np.abs(first - others) > 0 if others else [])
        if not len(differ):
            chosen.append(first)
            continue
        own = "," if "," in cells[differ[0]] else "."
        if mark or shown == {own} or (not shown and (own == "." or delimiter == ";")):
            chosen.append(options[mark or own])
            shown.add(mark or own)
        elif shown == {"."} and delimiter == ",":
            chosen.append(options["."])
        else:
            both = " or ".join(f"{values[differ[0]]:g}" for values in options.values())
            raise CellError(differ[0], column, f"could be {both}. Pass --decimal point or --decimal comma.")
    return np.transpose(chosen), mark or ("," if "," in shown else ".")
