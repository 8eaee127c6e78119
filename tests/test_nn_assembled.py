import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from manifold_convres import ManifoldRegressor, nn
from manifold_convres.atlas import Charts
from manifold_convres.export.literal import assemble
from manifold_convres.manifolds import LonLat
from manifold_convres.model import Fitted, Group, Model
from manifold_convres.model._blend import Level
from manifold_convres.model._polynomials import Polynomials


def sphere(n, seed, D=3):
    X = np.random.default_rng(seed).normal(size=(n, D))
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def smooth(X):
    return np.sin(3 * X[:, 0] + 2 * X[:, 1]) + X[:, 0] * X[:, -1]


def fit(X, y, **options):
    return ManifoldRegressor(solver="construct", n_jobs=1, **options).fit(X, y)


def assert_network_is_the_model(model, y, queries, embedded=None):
    assert model.in_support(queries).mean() > 0.5
    network, expected = model.to_convresnet(), model.predict(queries)
    assert type(network) is nn.ConvResNet
    found = network(torch.tensor(queries if embedded is None else embedded)).numpy()
    assert found.dtype == np.float64
    assert found.shape == expected.shape
    assert (np.abs(found - expected) <= 1e-6 * y.std(axis=0)).all()


X = sphere(300, 0)
# The last points lie off the sphere, where coarser charts take over.
QUERIES = np.r_[X[:20], sphere(60, 1), sphere(20, 2) * np.geomspace(0.1, 1e3, 20)[:, None]]


@pytest.mark.parametrize(
    "y",
    [smooth(X), smooth(X) + 0.1 * np.random.default_rng(3).normal(size=300), np.sign(X[:, :1])],
    ids=["smooth", "noisy", "a jump, as a column"],
)
def test_network_equals_predict_on_the_sphere(y):
    assert_network_is_the_model(fit(X, y), y, QUERIES)


def test_outputs_keep_their_own_offsets_and_scales():
    y = np.column_stack(
        [1e-9 * smooth(X), 1e6 + X[:, 0], 1e12 * X[:, 1] ** 2, np.abs(X[:, 2]), np.full(300, 7)]
    )
    assert_network_is_the_model(fit(X, y), y, QUERIES)


def test_map_coordinates_far_from_the_origin():
    assert_network_is_the_model(fit(5e6 + 30 * X, smooth(X)), smooth(X), 5e6 + 30 * QUERIES)


def test_higher_ambient_dimension():
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(30, 3))).Q.T
    assert_network_is_the_model(fit(X @ turn, smooth(X)), smooth(X), QUERIES @ turn)


@pytest.mark.parametrize("D", [2, 4])
def test_other_intrinsic_dimensions(D):
    points = sphere(200, 0, D)
    assert_network_is_the_model(fit(points, smooth(points)), smooth(points), sphere(50, 1, D))


def test_one_given_radius():
    assert_network_is_the_model(fit(X, smooth(X), radius=0.9), smooth(X), QUERIES)


def test_longitudes_and_latitudes_enter_embedded():
    def degrees(points):
        return np.degrees(np.column_stack([np.arctan2(points[:, 1], points[:, 0]), np.arcsin(points[:, 2])]))

    model = fit(degrees(X), smooth(X), manifold=LonLat())
    assert_network_is_the_model(model, smooth(X), degrees(QUERIES[:80]), embedded=QUERIES[:80])


def random_level(rng, radii, gates):
    """Every feature of the record at once, whether or not today's solver would choose it."""
    C, A = len(radii), np.count_nonzero(gates)
    frames = np.linalg.qr(rng.normal(size=(C, 3, 3))).Q.copy()
    charts = Charts(rng.normal(size=(C, 3)), radii, frames, rng.choice([0, 5.0], C) * np.isfinite(radii))
    terms = np.array(
        [[(0, 0, 0), (0, 0, 5), (1, 2, 3), (2, 1, 1)], [(0, 0, 0), (0, 1, 2), (0, 0, 0), (0, 0, 0)]]
    )
    own = rng.normal(size=(A, 3)), rng.random((A, 3)), 0.6, terms.astype(np.uint16), rng.integers(2, size=A)
    return Level(charts, gates, Polynomials(*own, rng.normal(size=(A, 2, 4))))


@settings(max_examples=5, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32 - 1))
def test_any_record_with_shut_gates_narrow_charts_and_saturation(seed):
    rng = np.random.default_rng(seed)
    levels = [random_level(rng, rng.uniform(2, 6, 4), np.array([1, 0, 0.3, 0.8])) for _ in range(2)]
    model = Model(
        [*levels, random_level(rng, np.array([np.inf]), np.ones(1))],
        np.ones(2),
        np.array([1, 2.0]),
        rng.normal(size=3),
        np.eye(3) + rng.random((3, 3)),
        0.88,
    )
    points = 1.5 * rng.normal(size=(400, 3))
    assert_allclose(
        assemble(Fitted(None, 3, points, [Group(np.arange(2), model, None)]), scalar=False)(
            torch.tensor(points)
        ),
        model.jets(points)[0],
        atol=1e-8,
    )


def test_charts_share_most_of_their_weights():
    size = fit(X, smooth(X), radius=0.9).to_convresnet().size()
    assert size.n_stored < size.n_weights / 10


@pytest.mark.parametrize(
    ("points", "options"), [(sphere(20_000, 0), {"radius": 0.06}), (sphere(30, 0, 2000), {})]
)
def test_too_large_a_model_is_refused_with_its_size_before_any_block_is_built(points, options, monkeypatch):
    model = fit(points, smooth(points), **options)
    monkeypatch.delattr(nn.NetworkBuilder, "add_block")
    with pytest.raises(ValueError, match=r"too large: about \d.\de\+\d+ weights in [\d,]+ layers"):
        model.to_convresnet()
