"""The paper's results as code: its networks for a given function, Sobolev errors, reach and robustness."""

from ._approximation import Approximation, approximate
from ._domains import Lifted, Torus
from ._reach import estimate_reach
from ._robustness import ClassRobustness, Robustness, adversarial_risk, estimate_lipschitz, robustness
from ._sobolev import sobolev_error

__all__ = [
    "Approximation",
    "ClassRobustness",
    "Lifted",
    "Robustness",
    "Torus",
    "adversarial_risk",
    "approximate",
    "estimate_lipschitz",
    "estimate_reach",
    "robustness",
    "sobolev_error",
]
