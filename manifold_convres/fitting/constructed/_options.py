"""What is settled before the constructed solver starts."""

from dataclasses import dataclass

from ..._util import IntArray
from ...model import MAX_DEGREE


@dataclass(frozen=True)
class Options:
    """What the user, or the geometry, has settled."""

    dim: int
    degree: int = MAX_DEGREE
    radius: float | None = None
    smallest: int = 0  # the fewest samples in a chart's r/2 ball
    bare: bool = False  # nothing is known of the manifold, nor whether the columns share a unit
    metric: bool = False  # a metric may be learned
    blocks: IntArray | None = None  # (D,): the factor of each coordinate; the metric then only scales those
    noise: float | None = None  # its standard deviation in a row of mean weight, if known
    graph: bool = False  # the outputs are the points themselves, as a graph over each tangent plane
    isolated: bool = False  # a chart observes only its own samples
    robust: bool = False  # samples may be bad
    shared: bool = False  # all outputs get one prior
    n_jobs: int | None = None
    verbose: bool = False
