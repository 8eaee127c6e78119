"""Imports point one way, and never into another package's private modules."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import manifold_convres

ORDER = """
    _util manifolds atlas nn model fitting export estimators __init__ io datasets plot theory cli __main__
""".split()  # noqa: SIM905
PACKAGE = Path(manifold_convres.__file__).parent


def imports():
    """Yield the parts of each module's name, and of each name that it imports from the package."""
    for path in PACKAGE.rglob("*.py"):
        source = path.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                name = "." * node.level + (node.module or "")
                top, *inner = resolve_name(name, ".".join([PACKAGE.name, *source[:-1]])).split(".")
                if top == PACKAGE.name:
                    yield from ((source, (*inner, alias.name)) for alias in node.names)


def row(name):
    return ORDER.index(name[0] if name[0] in ORDER else "__init__")


def test_every_package_imports_only_earlier_ones():
    assert [(source, target) for source, target in imports() if row(target) > row(source)] == []


def test_a_private_name_is_imported_only_inside_the_package_that_holds_it():
    assert [
        (source, target)
        for source, target in imports()
        for depth, part in enumerate(target)
        if part.startswith("_") and source[:-1][:depth] != target[:depth]
    ] == []
