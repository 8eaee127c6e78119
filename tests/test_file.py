"""Saving and loading."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from shapes import smooth, sphere

from manifold_convres import ManifoldRegressor, load
from manifold_convres.export import _file
from manifold_convres.model import blend

FIXTURES = Path(__file__).parent / "models"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    X, path = sphere(200), tmp_path_factory.mktemp("models") / "sphere.model"
    ManifoldRegressor().fit(X, smooth(X)).save(path)
    return path


def rewritten(path, target, change):
    arrays = dict(np.load(path))
    header = json.loads(arrays["header"].tobytes())
    change(header, arrays)
    np.savez(target, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    return target


def test_everything_is_identical_after_loading(tmp_path):
    X, Q = (pd.DataFrame(sphere(500, seed), columns=["x", "y", "z"]) for seed in (0, 1))
    Y = np.c_[smooth(X.to_numpy()), np.random.default_rng(0).normal(size=500)]
    model = ManifoldRegressor(degree=np.int64(9), random_state=3).fit(X, Y)
    model.save(tmp_path / "model", metadata={"unit": "µm"})
    load(tmp_path / "model").save(tmp_path / "again")
    loaded = load(tmp_path / "again")
    for method in ("predict_gradient", "predict_laplacian", "in_support"):
        assert_array_equal(getattr(loaded, method)(Q), getattr(model, method)(Q))
    assert_array_equal(loaded.predict(Q, return_std=True), model.predict(Q, return_std=True))
    assert_array_equal(loaded.cv_rmse_, model.cv_rmse_)
    assert_array_equal(loaded.feature_names_in_, ["x", "y", "z"])
    assert (loaded.atlas_.partition_of_unity(Q) != model.atlas_.partition_of_unity(Q)).nnz == 0
    assert loaded.get_params() == model.get_params() and loaded.metadata_ == {"unit": "µm"}


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.model")), ids=lambda path: path.stem)
def test_files_of_every_released_format_give_the_outputs_recorded_in_them(path):
    model = load(path)
    X = np.array(model.metadata_["X"])
    for method, expected in model.metadata_["outputs"].items():
        assert_allclose(getattr(model, method)(X), expected, rtol=1e-5, atol=1e-6)
    if "std" in model.metadata_:
        assert_allclose(model.predict(X, return_std=True)[1], model.metadata_["std"], rtol=1e-5, atol=1e-6)


def test_a_failed_save_keeps_the_earlier_file(saved, tmp_path):
    (path := tmp_path / "model").write_bytes(saved.read_bytes())
    with pytest.raises(TypeError, match="JSON"):
        load(saved).save(path, metadata={"bad": object()})
    assert path.read_bytes() == saved.read_bytes() and list(tmp_path.iterdir()) == [path]


@given(st.floats(0, 0.999))
def test_a_truncated_file_is_a_value_error(saved, share):
    content = saved.read_bytes()
    (cut := saved.with_name("cut")).write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match="damaged"):
        load(cut)


@given(st.floats(0, 0.999), st.integers(1, 255))
def test_a_changed_byte_is_an_error_or_harmless(saved, share, flip):
    content = bytearray(saved.read_bytes())
    content[int(share * len(content))] ^= flip
    (changed := saved.with_name("changed")).write_bytes(content)
    try:
        model = load(changed)
    except ValueError as error:
        assert "damaged" in str(error)
    else:
        assert_array_equal(model.predict(sphere(50)), load(saved).predict(sphere(50)))


def test_other_formats_are_refused(tmp_path):
    np.savez(tmp_path / "arrays.npz", X=np.ones(3))
    np.savez(tmp_path / "pickled.npz", header=np.array([{}]))
    pd.to_pickle(ManifoldRegressor(), tmp_path / "model.pkl")
    (tmp_path / "table.csv").write_text("lon,lat\n")
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="not a manifold_convres model"):
            load(path)


def test_a_newer_version_asks_for_an_upgrade(saved, tmp_path):
    with pytest.raises(ValueError, match="version 99.*Upgrade"):
        load(rewritten(saved, tmp_path / "new.npz", lambda header, _: header.update(version=99)))


@pytest.mark.parametrize("field", ["terms", "shapes"])
def test_indices_out_of_range_never_reach_the_kernels(saved, tmp_path, field):
    def change(header, arrays):
        parts = next(parts for kind, parts in header["objects"] if kind == "Polynomials")
        arrays[parts[field]["array"]] += 5000

    with pytest.raises(ValueError, match="does not exist"):
        load(rewritten(saved, tmp_path / "bad.npz", change))


@pytest.mark.parametrize("name", ["v1-jump", "v1-lonlat", "v1-mesh"])
def test_no_array_of_another_size_reaches_the_kernels(name, tmp_path):
    path = FIXTURES / f"{name}.model"
    stored, X = dict(np.load(path)), np.array(load(path).metadata_["X"])
    for key in stored.keys() - {"header"}:
        for axis in np.flatnonzero(np.array(stored[key].shape) > 1):
            np.savez(tmp_path / "cut.npz", **stored | {key: np.delete(stored[key], -1, axis)})
            try:
                model = load(tmp_path / "cut.npz")
            except ValueError:
                continue
            # What is left is a fit's history, the candidate charts of version 1, or one face of a mesh.
            assert np.mean(model.predict(X) == load(path).predict(X)) > 0.9


def test_another_number_of_columns_is_refused(saved, tmp_path):
    with pytest.raises(ValueError, match="do not match"):
        load(
            rewritten(
                saved, tmp_path / "a.npz", lambda header, _: header["attributes"].update(n_features_in_=9)
            )
        )


def test_a_changed_array_header_is_an_error(saved, tmp_path):
    content = saved.read_bytes()
    for found in re.finditer(b"\x93NUMPY", content):
        # A header that ends two bytes early shifts the numbers, and leaves the end of the member unread.
        at = found.start() + 8
        (tmp_path / "a").write_bytes(content[:at] + bytes([content[at] - 2]) + content[at + 1 :])
        with pytest.raises(ValueError, match="damaged"):
            load(tmp_path / "a")


def test_files_past_the_limit_are_neither_read_nor_written(saved, tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "zipped.npz", **np.load(saved))
    model = load(tmp_path / "zipped.npz")
    np.savez_compressed(tmp_path / "bomb.npz", **np.load(saved), padding=np.zeros(10**7))
    with pytest.raises(ValueError, match="unpacks to .* limit"):
        load(tmp_path / "bomb.npz")
    monkeypatch.setattr(_file, "MAX_BYTES", 1000)
    for action in (load, model.save):
        with pytest.raises(ValueError, match="the limit for a model"):
            action(saved)


@pytest.mark.parametrize("name", ["v1-cloud", "v1-jump", "v1-levels-and-gates"])
def test_the_atlas_holds_the_charts_and_weights_that_predict_uses(name):
    model = load(FIXTURES / f"{name}.model")
    X, record = np.array(model.metadata_["X"]), model._fitted.groups[0].model
    rho, rows, values = model.atlas_.partition_of_unity(X).toarray(), np.arange(len(X), dtype=np.int32), []
    for level in record.levels:
        for slot, chart in enumerate(np.flatnonzero(level.gates)):
            values.append(
                level.pieces.jets(level.charts, X, rows, 0 * rows + chart, 0 * rows + slot, None)[0]
            )
    assert len(values) == len(model.atlas_.radii_) == sum(map(len, model.atlas_.levels_))
    assert_allclose(np.einsum("nC,Cnk->nk", rho, values), blend(record.levels, X)[0], atol=1e-12)
