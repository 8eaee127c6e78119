"""The schema of the model file: every name that a file holds, and what it stands for in the code.

The quoted names on the left are the format, and never change within a `VERSION`. Classes and attributes may
be renamed freely. A geometry is stored as its `Geometry.state`.
"""

from typing import Any, NamedTuple

import numpy as np

from ..atlas import Charts
from ..model import Angle, ErrorBars, Fitted, Group, Level, Model, Networks, Polynomials, SampleErrors, Warp

FORMAT, VERSION = "manifold_convres", 4

#: The estimator's own attributes. A file holds those that the estimator has.
ATTRIBUTES = (
    "n_features_in_", "feature_names_in_", "loss_history_", "target_shape_", "cv_rmse_", "outliers_",
    "classes_", "cv_error_", "calibration_", "_rows",
)  # fmt: skip


class Field(NamedTuple):
    """The attribute behind a field, and the type of its numbers if it has any."""

    attribute: str
    dtype: Any = None


class Record(NamedTuple):
    """A class and its fields."""

    cls: Any
    fields: dict[str, Field]

    def parts(self, value: Any) -> dict[str, Any]:
        return {name: getattr(value, field.attribute) for name, field in self.fields.items()}


RECORDS = {
    "Fitted": Record(
        Fitted,
        {
            "geometry": Field("geometry"),
            "dim": Field("dim", np.int64),
            "sites": Field("sites", float),
            "groups": Field("groups"),
            "link": Field("link"),
        },
    ),
    "Warp": Record(
        Warp,
        {
            "origins": Field("origins", float),
            "rates": Field("rates", float),
            "low": Field("low", float),
            "high": Field("high", float),
        },
    ),
    "Angle": Record(Angle, {"middles": Field("middles", float), "period": Field("period", float)}),
    "Group": Record(
        Group,
        {"outputs": Field("outputs", np.int64), "model": Field("model"), "error_bars": Field("error_bars")},
    ),
    "ErrorBars": Record(
        ErrorBars, {"log_variance": Field("log_variance"), "calibration": Field("calibration")}
    ),
    "Model": Record(
        Model,
        {
            "layers": Field("levels"),
            "offset": Field("offset", float),
            "scale": Field("scale", float),
            "origin": Field("origin", float),
            "metric": Field("metric", float),
            "knee": Field("linear_limit", float),
        },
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
            "full_cover": Field("full_cover", float),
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
            "taps": Field("taps", np.int64),
            "device": Field("device"),
        },
    ),
    "Evidence": Record(
        SampleErrors,
        {
            "model": Field("model"),
            "sites": Field("sites", float),
            "squared_errors": Field("squared_errors", float),
        },
    ),
}


def build(name: str, parts: dict[str, Any], version: int) -> Any:
    """Return the object that the record `name` stands for, from its decoded fields."""
    if version == 1:
        parts = parts | _since_version_1(name, parts)
    if version < 3 and name == "Fitted":
        parts = parts | {"link": None}
    if version < 4 and name == "Networks":
        parts = parts | {"taps": np.arange(np.shape(parts["axes"])[1])}
    cls, fields = RECORDS[name]
    return cls(
        **{
            attribute: parts[key] if dtype is None or parts[key] is None else _numbers(parts[key], dtype)
            for key, (attribute, dtype) in fields.items()
        }
    )


def _since_version_1(name: str, parts: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that version 2 added to a record, with the values that version 1 implied."""
    match name:
        case "Charts":
            return {"full_cover": 1e-3}
        case "Model":
            return {
                "origin": np.zeros(parts["layers"][0].charts.centers.shape[1]),
                "metric": None,
                "knee": 0.88,
            }
        case "Fitted":
            group = Group(np.arange(len(parts["model"].scale)), parts["model"], parts["evidence"])
            return {"sites": parts["evidence"].sites, "groups": [group]}
    return {}


def _numbers(value: Any, dtype: Any) -> Any:
    if isinstance(value, list):
        return [_numbers(item, dtype) for item in value]
    array = np.asarray(value).astype(dtype, casting="same_kind", copy=False)
    if np.isnan(array).any():
        raise ValueError("one of its arrays holds NaN")
    return array if array.ndim else array.item()
