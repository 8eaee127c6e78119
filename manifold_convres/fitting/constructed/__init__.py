"""Charts whose networks realise a polynomial."""

from ._construct import construct
from ._retraction import learn_retraction

__all__ = ["construct", "learn_retraction"]
