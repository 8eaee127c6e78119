"""From samples to a model. Prediction imports nothing from here."""

from ._samples import Samples

__all__ = ["Samples"]
