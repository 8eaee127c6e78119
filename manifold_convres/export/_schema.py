"""The schema of the model file: every name that a file holds, and what it stands for in the code.

The quoted names on the left are the format, and never change within a `VERSION`. Classes and attributes may
be renamed freely. A geometry is stored as its `Geometry.state`.
"""

from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ..atlas import Charts
from ..model import ErrorBars, Fitted, Level, Model, Networks, Polynomials

FORMAT, VERSION = "manifold_convres", 1

#: The estimator's own attributes. A file holds those that the estimator has.
ATTRIBUTES = (
    "n_features_in_", "feature_names_in_", "loss_history_", "target_shape_", "cv_rmse_",
    "classes_", "cv_error_", "calibration_",
)  # fmt: skip


class Field(NamedTuple):
    """The attribute behind a field, and the type of its numbers if it has any."""

    attribute: str
    dtype: Any = None


class Record(NamedTuple):
    """A class and its fields. A field whose attribute has a dot is written, and ignored on reading."""

    cls: Any
    fields: dict[str, Field]

    def parts(self, value: Any) -> dict[str, Any]:
        return {name: attrgetter(field.attribute)(value) for name, field in self.fields.items()}


RECORDS = {
    "Fitted": Record(
        Fitted,
        {
            "geometry": Field("geometry"),
            "dim": Field("dim", np.int64),
            "levels": Field("model.charts"),
            "model": Field("model"),
            "evidence": Field("error_bars"),
        },
    ),
    "Model": Record(
        Model, {"layers": Field("levels"), "offset": Field("offset", float), "scale": Field("scale", float)}
    ),
    "Layer": Record(
        Level, {"charts": Field("charts"), "gates": Field("gates", float), "pieces": Field("pieces")}
    ),
    "Charts": Record(
        Charts,
        {
            "centers": Field("centers", float),
            "radii": Field("radii", float),
            "frames": Field("frames", float),
            "narrowing": Field("narrowing", float),
        },
    ),
    "Polynomials": Record(
        Polynomials,
        {
            "middles": Field("middles", float),
            "scales": Field("scales", float),
            "knee": Field("linear_limit", float),
            "terms": Field("terms", np.uint16),
            "shapes": Field("shapes", np.int64),
            "coefficients": Field("coefficients", float),
        },
    ),
    "Networks": Record(
        Networks,
        {
            "origins": Field("origins", float),
            "axes": Field("axes", float),
            "weights": Field("weights", np.float32),
            "depth": Field("depth", np.int64),
            "bounds": Field("bounds", float),
            "owners": Field("owners", np.int64),
            "device": Field("device"),
        },
    ),
    "Evidence": Record(
        ErrorBars,
        {
            "model": Field("model"),
            "sites": Field("sites", float),
            "squared_errors": Field("squared_errors", float),
        },
    ),
}


def build(name: str, parts: dict[str, Any]) -> Any:
    """Return the object that the record `name` stands for, from its decoded fields."""
    cls, fields = RECORDS[name]
    return cls(
        **{
            attribute: parts[key] if dtype is None else _numbers(parts[key], dtype)
            for key, (attribute, dtype) in fields.items()
            if "." not in attribute
        }
    )


def _numbers(value: Any, dtype: Any) -> Any:
    if isinstance(value, list):
        return [_numbers(item, dtype) for item in value]
    array = np.asarray(value).astype(dtype, casting="same_kind", copy=False)
    if np.isnan(array).any():
        raise ValueError("one of its arrays holds NaN")
    return array if array.ndim else array.item()
