"""Imports point one way."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import manifold_convres

ORDER = """
    _types _jets _parallel _atomic manifolds _validation atlas nn solvers _model _surface _spread _fitted
    _assembled _torch _file _estimator _regressor _classifier _load __init__ datasets plot theory cli __main__
""".split()  # noqa: SIM905
PACKAGE = Path(manifold_convres.__file__).parent


def imported_parts(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            top, *inner = resolve_name("." * node.level + (node.module or ""), package).split(".")
            if top == PACKAGE.name:
                yield from inner[:1] or [
                    name.name if name.name in ORDER else "__init__" for name in node.names
                ]


def test_every_part_imports_only_earlier_ones():
    backward = [
        (str(path), part)
        for path in PACKAGE.rglob("*.py")
        for part in imported_parts(path)
        if ORDER.index(part) > ORDER.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    ]
    assert backward == []
