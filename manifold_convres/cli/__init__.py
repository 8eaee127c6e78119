"""The ``manifold-convres`` command."""

from manifold_convres.cli._main import main

__all__ = ["main"]
