"""Parquet files and Excel workbooks, through pandas."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ._table import Table, check_archive, check_size, reading, require


@dataclass
class FrameTable(Table):
    """A table with typed columns. They are written back as `frame` has them."""

    frame: Any


def read_parquet(path: Path) -> FrameTable:
    """Read a Parquet file. A named index is a column too."""
    import pandas as pd

    parquet = require("pyarrow.parquet", "Parquet files", "parquet")
    with reading(path, "a Parquet file"):
        about = parquet.read_metadata(path)
    stored = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
    check_size(path, max(stored, 8 * about.num_rows * about.num_columns))
    with reading(path, "a Parquet file"):
        frame = pd.read_parquet(path)
        frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    return FrameTable(path, {str(name): _array(column) for name, column in frame.items()}, frame)


def _array(column: Any) -> np.ndarray:
    import pandas as pd

    kind = pd.api.types.infer_dtype(column)
    if kind in ("date", "datetime", "datetime64"):
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy()
    if kind in ("integer", "floating", "decimal", "boolean"):
        return (
            column.to_numpy(float, na_value=np.nan)
            if column.hasnans or kind == "decimal"
            else np.array(column)
        )
    return column.astype(object).where(column.notna(), "").astype(str).to_numpy(str)


def write_parquet(path: Path, own: Any, new: Mapping[str, np.ndarray]) -> None:
    """Write a table's `own` columns, and then the `new` ones."""
    import pandas as pd

    require("pyarrow", "Parquet files", "parquet")
    pd.concat([pd.DataFrame(own), pd.DataFrame(new)], axis=1).to_parquet(path, index=False)


def read_sheets(path: Path) -> dict[str, str]:
    """Return the sheets of a workbook as text, since people lay them out as they do text tables."""
    import pandas as pd

    require("openpyxl", "Excel workbooks", "excel")
    check_archive(path, "an Excel workbook")
    with reading(path, "an Excel workbook"), warnings.catch_warnings(action="ignore"):
        sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    return {
        name: sheet.to_csv(sep="\t", header=False, index=False)
        for name, sheet in sheets.items()
        if sheet.size
    }
