"""Array aliases.

Shapes in docstrings use ``n`` points, ``D`` ambient and ``d`` intrinsic dimensions, ``C`` charts,
``K`` chart coordinates, ``M`` polynomial terms and ``k`` outputs.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]
