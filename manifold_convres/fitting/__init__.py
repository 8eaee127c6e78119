"""From samples to a model. Prediction imports nothing from here."""

from ._calibration import calibrate
from ._samples import Samples

__all__ = ["Samples", "calibrate"]
