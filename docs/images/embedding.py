"""Draw embedding.png: ``python docs/images/embedding.py``."""

from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.manifold import Isomap, SpectralEmbedding

from manifold_convres import ManifoldEmbedding

X, y = load_digits(return_X_y=True)
methods = ManifoldEmbedding(), SpectralEmbedding(random_state=0), Isomap(n_neighbors=10)
figure, axes = plt.subplots(1, 3, figsize=(11, 3.5), layout="constrained")
for ax, method in zip(axes, methods, strict=True):
    dots = ax.scatter(*method.fit_transform(X).T, c=y, s=5, cmap="tab10", vmin=-0.5, vmax=9.5, linewidths=0)
    ax.set(title=type(method).__name__, xticks=[], yticks=[])
figure.colorbar(dots, ticks=range(10), label="digit")
figure.savefig(Path(__file__).with_suffix(".png"), dpi=90)
