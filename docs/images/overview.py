"""Draw the README's picture: ``python docs/images/overview.py``."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from manifold_convres import Atlas, ManifoldRegressor, datasets, plot
from manifold_convres.manifolds import Angles, LonLat, Mesh

stations = pd.read_csv(Path(__file__).parents[2] / "datasets" / "stations.csv")
energy, lobes = datasets.load_backbone_energy(), datasets.make_mesh_field(8000)
weather = ManifoldRegressor(LonLat()).fit(stations[["lon", "lat"]], stations.temperature)
backbone = ManifoldRegressor(Angles()).fit(energy.coordinates, energy.y)
shape = ManifoldRegressor(Mesh(lobes.X, lobes.faces)).fit(lobes.X[:1000], lobes.y[:1000])

figure = Figure(figsize=(12, 7), dpi=110, layout="constrained")
top, bottom = figure.subfigures(2, 1, height_ratios=[1.15, 1])
left, right = top.subplots(1, 2)
plot.prediction(weather, title="Temperature from weather stations", label="°C", cmap="RdYlBu_r", ax=left)
plot.spread(weather, title="Its error bars, and the stations", label="°C", ax=right)
right.plot(stations.lon, stations.lat, "k.", markersize=1.5)
charts, surface, torus = bottom.subplots(1, 3)
plot.atlas(Atlas(manifold=shape.manifold).fit(lobes.X[:1000]), title="An atlas of small charts", ax=charts)
plot.gradient(shape, arrows=18, title="Values and gradients on a mesh", colorbar=False, ax=surface)
plot.prediction(backbone, title="An energy of two angles", label="kJ/mol", ax=torus)
torus.set(xlabel=r"$\phi$", ylabel=r"$\psi$")

canvas = FigureCanvasAgg(figure)
canvas.draw()
# A dithered palette keeps the file small.
picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
palette = picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=3)
picture.quantize(palette=palette).save(Path(__file__).with_suffix(".png"), optimize=True)
