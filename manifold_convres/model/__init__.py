"""The fitted record, and its evaluation."""

from ._blend import Level, blend
from ._error_bars import ErrorBars
from ._fitted import Fitted, Group
from ._model import Model
from ._networks import Architecture, Networks
from ._polynomials import MAX_DEGREE, Polynomials, saturate
from ._retraction import Retraction
from ._sample_errors import SampleErrors

__all__ = [
    "MAX_DEGREE",
    "Architecture",
    "ErrorBars",
    "Fitted",
    "Group",
    "Level",
    "Model",
    "Networks",
    "Polynomials",
    "Retraction",
    "SampleErrors",
    "blend",
    "saturate",
]
