"""Cover, tangent charts, partition of unity, and the search for the charts that hold a point."""

from ._atlas import Atlas
from ._charts import FULL_COVER, Charts, normaliser
from ._cover import Cover, Level, cover
from ._neighbours import Neighbours, distinct_sites
from ._search import BallIndex

__all__ = [
    "FULL_COVER",
    "Atlas",
    "BallIndex",
    "Charts",
    "Cover",
    "Level",
    "Neighbours",
    "cover",
    "distinct_sites",
    "normaliser",
]
