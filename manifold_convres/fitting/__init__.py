"""From samples to a model. Prediction imports nothing from here."""

from ._calibration import calibrate
from ._link import choose_angle, choose_warp, find_bounds
from ._outliers import find_lone_misses, find_outliers, is_usual_code
from ._samples import Samples, Slopes, weight_patterns

__all__ = [
    "Samples",
    "Slopes",
    "calibrate",
    "choose_angle",
    "choose_warp",
    "find_bounds",
    "find_lone_misses",
    "find_outliers",
    "is_usual_code",
    "weight_patterns",
]
