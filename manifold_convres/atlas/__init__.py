"""Cover, tangent charts, partition of unity, and the search for the charts that hold a point."""

from ._charts import FULL_COVER, SOFT_EDGE, Charts
from ._cover import FEW_COLUMNS, FINEST, LARGE, Cover, Patches, level_sizes
from ._dimension import column_scales, estimate_dimension
from ._frames import monomials, principal_axes
from ._neighbours import Neighbours, between_sites, distinct_sites
from ._partition import normaliser, partition
from ._queries import graded, members, nearest
from ._search import BallIndex
from ._tree import SampleTree, distances_to, evenly

__all__ = [
    "FEW_COLUMNS",
    "FINEST",
    "FULL_COVER",
    "LARGE",
    "SOFT_EDGE",
    "BallIndex",
    "Charts",
    "Cover",
    "Neighbours",
    "Patches",
    "SampleTree",
    "between_sites",
    "column_scales",
    "distances_to",
    "distinct_sites",
    "estimate_dimension",
    "evenly",
    "graded",
    "level_sizes",
    "members",
    "monomials",
    "nearest",
    "normaliser",
    "partition",
    "principal_axes",
]
