"""Charts whose networks realise a polynomial."""

from ._construct import Construction, construct
from ._one_sided import one_sided_charts
from ._options import Options
from ._rates import learn_rates
from ._retraction import learn_retraction

__all__ = ["Construction", "Options", "construct", "learn_rates", "learn_retraction", "one_sided_charts"]
