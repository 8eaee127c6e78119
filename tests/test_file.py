"""Saving and loading."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from shapes import smooth, sphere

from manifold_convres import ManifoldRegressor, load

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
