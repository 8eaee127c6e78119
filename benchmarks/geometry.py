"""The learned manifold beside its peers: pip install robust_laplacian potpourri3d pygsp nilearn.

python benchmarks/geometry.py [sphere] [scans] [images] [operator]
"""

import sys
from importlib.resources import files

import numpy as np
from common import header, relative_error, row, sphere, timed
from scipy.io import loadmat
from scipy.sparse.linalg import eigsh
from sklearn.datasets import load_digits
from sklearn.manifold import Isomap, SpectralEmbedding, trustworthiness
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from manifold_convres import Atlas, ManifoldEmbedding, ManifoldRegressor
from manifold_convres.manifolds import Mesh

RNG = np.random.default_rng(7)


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def local_pca(X):
    k = round(len(X) ** 0.5 / 2)  # near the best, at this noise
    patches = X[NearestNeighbors(n_neighbors=k).fit(X).kneighbors(X)[1]]
    centred = patches - (middles := patches.mean(axis=1))[:, None]
    normals = np.linalg.eigh(centred.mT @ centred)[1][..., 0]
    return X - normals * np.sum(normals * (X - middles), axis=1, keepdims=True)


def their_volumes(X):
    from robust_laplacian import point_cloud_laplacian

    return point_cloud_laplacian(X)[1].diagonal()


def their_spectrum(X, k=8):
    from robust_laplacian import point_cloud_laplacian

    L, M = point_cloud_laplacian(X)
    return eigsh(L, k + 1, M, sigma=-1e-8 * L.diagonal().mean() / M.diagonal().mean())[0][1:]


def their_distances(X):
    from potpourri3d import PointCloudHeatSolver

    solver = PointCloudHeatSolver(X)
    return np.array([solver.compute_distance(i) for i in range(5)])


CALLS = {
    "`volumes_`": (lambda X: Atlas().fit(X).volumes_, their_volumes),
    "8 eigenvalues": (lambda X: ManifoldEmbedding(8).fit(X).eigenvalues_, their_spectrum),
    "distances from 5 points": (lambda X: Atlas().fit(X).geodesic_distances(X[:5], X), their_distances),
}


def compare(name, X, errors, calls=CALLS):
    for (call, rivals), error in zip(calls.items(), errors, strict=True):
        (ours, seconds), (theirs, their_seconds) = (timed(rival, X) for rival in rivals)
        row(name, call, *(f"{value:.2g}" for value in (error(ours), error(theirs), seconds, their_seconds)))


def on_the_sphere(X):
    arcs = np.arccos((X[:5] @ X.T).clip(-1, 1))
    yield lambda v: abs(v @ np.exp(X[:, 0]) / (4 * np.pi * np.sinh(1)) - 1)
    yield lambda values: np.abs(values / np.repeat([2, 6], [3, 5]) - 1).max()
    yield lambda found: rms(found - arcs) / arcs.mean()


def spheres():
    header("Points", "Call", "Error", "Peer's", "Seconds", "Peer's")
    for n in (1000, 100_000):
        X, denoising = (
            sphere(n, RNG),
            {"`project`, noise 0.02": (lambda X: Atlas().fit(X).project(X), local_pca)},
        )
        compare(f"{n:,}", X, on_the_sphere(X))
        noisy = X + 0.02 * RNG.normal(size=X.shape)
        compare(f"{n:,}", noisy, [lambda found: rms(np.linalg.norm(found, axis=1) - 1)], denoising)
        new, seconds = timed(lambda X=X: Atlas().fit(X).sample(len(X), 0))
        row(f"{n:,}", "`sample`", f"{rms(np.linalg.norm(new, axis=1) - 1):.2g}", "", f"{seconds:.2g}", "")


def scans():
    from nilearn.datasets import fetch_surf_fsaverage
    from nilearn.surface import load_surf_mesh

    header("Scan", "Call", "Error", "Peer's", "Seconds", "Peer's")
    bunny = np.ascontiguousarray(loadmat(files("pygsp") / "data/pointclouds/bunny.mat")["bunny"], float)
    for call, (ours, theirs) in CALLS.items():  # it has no mesh, so only the two can be compared
        (a, seconds), (b, their_seconds) = timed(ours, bunny), timed(theirs, bunny)
        apart = abs(a.sum() / b.sum() - 1) if "volumes" in call else rms(a - b) / b.mean()
        row("bunny", call, f"{apart:.1%} apart", "", f"{seconds:.2g}", f"{their_seconds:.2g}")
    for name, key in (("inflated cortex", "infl_left"), ("cortex", "pial_left")):
        surface = load_surf_mesh(fetch_surf_fsaverage("fsaverage5")[key])
        mesh = Mesh(surface.coordinates, surface.faces)
        compare(name, X := np.array(mesh.vertices), against(mesh, X))


def against(mesh, X):
    atlas, spectrum = Atlas(manifold=mesh).fit(X), ManifoldEmbedding(8, mesh).fit(X).eigenvalues_
    paths = atlas.geodesic_distances(X[:5], X)
    yield lambda v: abs(v.sum() / atlas.volumes_.sum() - 1)
    yield lambda values: np.abs(values / spectrum - 1).max()
    yield lambda found: rms(found - paths) / paths.mean()


def images():
    header("Method", "Trustworthiness", "Accuracy", "Accuracy in 10 components", "Seconds")
    X, y = load_digits(return_X_y=True)
    for make in (
        ManifoldEmbedding,
        lambda k: SpectralEmbedding(k, random_state=0),
        lambda k: Isomap(n_components=k, n_neighbors=10),
    ):
        (plane, seconds), ten = timed(make(2).fit_transform, X), make(10).fit_transform(X)
        scores = (cross_val_score(KNeighborsClassifier(), Z, y).mean() for Z in (plane, ten))
        row(
            f"`{type(make(2)).__name__}`",
            trustworthiness(X, plane),
            *(f"{s:.1%}" for s in scores),
            f"{seconds:.2g}",
        )


def operator():
    header("Samples", "`fit` and `predict`, s", "`operator`, s", "One product, s", "Error", "A new fit's")
    for n in (1000, 100_000):
        X, Q = sphere(n, RNG), sphere(n, RNG)
        first, later = (lambda P, t=t: np.abs(np.sin(4 * P[:, 0] + t) + P[:, 1]) ** 1.5 for t in (0, 1))
        A, building = timed(ManifoldRegressor(solver="construct").fit(X, first(X)).operator, Q)
        mapped, product = timed(A.matvec, later(X), repeats=3)
        refit, fitting = timed(fit_and_predict, X, later(X), Q)
        errors = (relative_error(found, later(Q)) for found in (mapped, refit))
        row(f"{n:,}", *(f"{value:.2g}" for value in (fitting, building, product, *errors)))


def fit_and_predict(X, y, Q):
    return ManifoldRegressor(solver="construct").fit(X, y).predict(Q)


if __name__ == "__main__":
    warm = sphere(300, RNG)
    for ours, _ in CALLS.values():  # compiles the kernels
        ours(warm)
    ManifoldRegressor().fit(warm, Atlas().fit(warm).project(warm)[:, 0]).operator(warm)
    for name, part in {"sphere": spheres, "scans": scans, "images": images, "operator": operator}.items():
        if name in sys.argv[1:] or len(sys.argv) == 1:
            part()
