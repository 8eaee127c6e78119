"""The fitted record, and its evaluation."""

from ._blend import Level, blend
from ._error_bars import ErrorBars
from ._fitted import Fitted, Group
from ._link import Angle, Link, Warp
from ._model import Model
from ._networks import Architecture, Networks
from ._polynomials import MAX_DEGREE, Polynomials, saturate
from ._retraction import Retraction
from ._sample_errors import SampleErrors

__all__ = [
    "MAX_DEGREE",
    "Angle",
    "Architecture",
    "ErrorBars",
    "Fitted",
    "Group",
    "Level",
    "Link",
    "Model",
    "Networks",
    "Polynomials",
    "Retraction",
    "SampleErrors",
    "Warp",
    "blend",
    "saturate",
]
