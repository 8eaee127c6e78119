"""``python -m manifold_convres`` is the ``manifold-convres`` command."""

from .cli import main

if __name__ == "__main__":
    raise SystemExit(main())
