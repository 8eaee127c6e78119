"""The fitted record, and its evaluation."""

from ._blend import Level, blend
from ._error_bars import ErrorBars
from ._fitted import Fitted
from ._model import OUTPUT_LINEAR_LIMIT, Model, saturated
from ._networks import Architecture, Networks
from ._polynomials import MAX_DEGREE, Polynomials, project, saturate
from ._retraction import Retraction

__all__ = [
    "MAX_DEGREE",
    "OUTPUT_LINEAR_LIMIT",
    "Architecture",
    "ErrorBars",
    "Fitted",
    "Level",
    "Model",
    "Networks",
    "Polynomials",
    "Retraction",
    "blend",
    "project",
    "saturate",
    "saturated",
]
