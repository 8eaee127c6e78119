"""Checks of the generators' parameters."""

from math import inf
from numbers import Integral, Real


def check_count(value: int, name: str, minimum: int = 1) -> None:
    """Refuse anything but an integer of at least `minimum`."""
    if not (isinstance(value, Integral) and value >= minimum):
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}.")


def check_length(value: float, name: str) -> None:
    """Refuse anything but a finite number that is not negative."""
    if not (isinstance(value, Real) and 0 <= value < inf):
        raise ValueError(f"{name} must be a finite number of at least 0, got {value!r}.")
