"""``python -m manifold_convres`` is the ``manifold-convres`` command."""

from manifold_convres.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
