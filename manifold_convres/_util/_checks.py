"""Checks of counts and lengths."""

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


def check_counts(**counts: object) -> None:
    """Raise a ValueError that names the first argument which is not a positive integer."""
    for name, value in counts.items():
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
            raise ValueError(f"{name} must be a positive integer, got {value!r}.")
