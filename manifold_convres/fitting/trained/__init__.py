"""Charts whose networks are trained by gradient descent."""

from ._train import Trainer
from ._wide import WideTrainer, is_sparse

__all__ = ["Trainer", "WideTrainer", "is_sparse"]
