"""Charts whose networks are trained by gradient descent."""

from ._discontinuities import charts_at_discontinuities
from ._ensembles import EnsembleTrainer
from ._every_chart import EveryChartTrainer
from ._wide import WideTrainer, is_sparse

__all__ = ["EnsembleTrainer", "EveryChartTrainer", "WideTrainer", "charts_at_discontinuities", "is_sparse"]
