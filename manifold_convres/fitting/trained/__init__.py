"""Charts whose networks are trained by gradient descent."""

from ._train import Trainer

__all__ = ["Trainer"]
