"""Cover, tangent charts, partition of unity, and the search for the charts that hold a point."""

from ._charts import Charts
from ._cover import Cover, SampledCharts, cover
from ._frames import principal_axes
from ._neighbours import Neighbours, distinct_sites
from ._partition import FULL_COVER, normaliser, partition
from ._search import BallIndex

__all__ = [
    "FULL_COVER",
    "BallIndex",
    "Charts",
    "Cover",
    "Neighbours",
    "SampledCharts",
    "cover",
    "distinct_sites",
    "normaliser",
    "partition",
    "principal_axes",
]
