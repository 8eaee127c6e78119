"""The tutorials run, and are saved whole, with their pictures."""

import re
import runpy
from pathlib import Path

import nbformat
import pytest

RUNNER = runpy.run_path(str(Path(__file__).parents[1] / "notebooks" / "run.py"))
each_notebook = pytest.mark.parametrize("path", RUNNER["NOTEBOOKS"], ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def n_pictures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def complaints(notebook):
    found = [out for out in outputs(notebook) if out.output_type == "error" or out.get("name") == "stderr"]
    # matplotlib says this once on a new machine.
    return [output for output in found if "building the font cache" not in output.get("text", "")]


def test_the_index_lists_every_notebook():
    index = (RUNNER["NOTEBOOKS"][0].parent / "README.md").read_text(encoding="utf-8")
    assert re.findall(r"\((\w+\.ipynb)\)", index) == [path.name for path in RUNNER["NOTEBOOKS"]]


@each_notebook
def test_saved_from_one_clean_run(path):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert n_pictures(notebook) >= 2
    assert not complaints(notebook)
    text = "".join(
        out.get("text", "") + out.get("data", {}).get("text/plain", "") for out in outputs(notebook)
    )
    assert not re.search(r"(^|[\s'\"])(/\w+/|[A-Z]:\\)", text), "a path of the machine that ran it"
    assert path.stat().st_size < 800_000


@each_notebook
def test_runs_without_warnings(path):
    notebook = RUNNER["execute"](path)
    assert not complaints(notebook)
    assert n_pictures(notebook) == n_pictures(nbformat.read(path, as_version=4))
