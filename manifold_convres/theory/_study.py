"""The experiments of ``python -m manifold_convres.theory``: convergence rates, and trained networks."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from geomstats.geometry.hypersphere import Hypersphere
from torch import Tensor

from .._util import FloatArray
from ..nn import ConvResNet
from ._approximation import approximate
from ._domains import Lifted, Manifold, Torus
from ._functions import values
from ._robustness import robustness
from ._sobolev import sobolev_error

ORDERS = (0.0, 0.5, 1.0)
PERTURBATION = 0.05


class Case(NamedTuple):
    """One domain, on which the grid is refined."""

    name: str
    domain: Any
    smoothness: int = 3
    resolutions: tuple[int, ...] = (8, 16, 32, 64, 128)
    variant: Any = "blend"
    n_points: int = 4000


class Convergence(NamedTuple):
    """The errors of a case in W^{s,inf}, of shape (resolutions, ORDERS)."""

    case: Case
    errors: FloatArray

    def slopes(self, part: slice = slice(None)) -> FloatArray:
        """Return the decay of each error with the resolution, by regression of the logarithms."""
        return -np.polyfit(np.log(self.case.resolutions[part]), np.log(self.errors[part]), 1)[0]


class Trained(NamedTuple):
    """Held-out results of one size of network, as medians over seeds."""

    n_blocks: int
    n_channels: int
    value_error: float
    gradient_error: float
    lipschitz: float
    risk: float
    adversarial_risk: float
    bound: float


def target(x: Tensor) -> Tensor:
    """A smooth function of any number of coordinates."""
    return torch.sin(3 * x[:, 0] + 2 * x[:, min(1, x.shape[1] - 1)]) / 2 + x[:, 0] * x[:, -1] / 2


def cases() -> Iterator[Case]:
    """Yield the default variant on every domain, then the paper's on the manifolds."""
    circle, sphere = Hypersphere(1), Hypersphere(2)
    for smoothness in (2, 3, 4):
        yield Case("interval", 1, smoothness)
    yield from (Case("square", 2), Case("circle", circle), Case("sphere", sphere), Case("torus", Torus()))
    for ambient_dim in (10, 100):
        yield Case(f"sphere in R^{ambient_dim}", Lifted(sphere, ambient_dim), n_points=1500)
    fine = tuple(16 * 2**k for k in range(8))
    yield from (Case("circle", circle, 3, fine, "paper"), Case("sphere", sphere, 3, fine, "paper"))


def converge(case: Case) -> Convergence:
    """Measure the errors at each resolution of a case."""

    def f(x: Tensor) -> Tensor:
        return target(x @ torch.tensor(case.domain.basis) if isinstance(case.domain, Lifted) else x)

    errors = []
    for resolution in case.resolutions:
        model = approximate(f, case.domain, case.smoothness, resolution, variant=case.variant)
        # A fractional order evaluates many neighbours of each point, so it gets fewer points.
        counts = [case.n_points // 4 if 0 < s < 1 else case.n_points for s in ORDERS]
        errors.append(
            [sobolev_error(model, f, case.domain, s, n_points=n) for s, n in zip(ORDERS, counts, strict=True)]
        )
    return Convergence(case, np.array(errors))


def train(n_blocks: int, n_channels: int, n_steps: int, n_seeds: int) -> Trained:
    """Train plain ConvResNets on 1,000 points of the sphere, and measure them on other points."""
    sphere, rows = Hypersphere(2), []
    for seed in range(n_seeds):
        X = Manifold(sphere).sample(1500, np.random.default_rng(seed))
        y = values(target, X)
        inputs, targets = torch.tensor(X[:1000]).float(), torch.tensor(y[:1000]).float()
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            network = ConvResNet(3, n_blocks, n_channels)
            batches = torch.randint(len(inputs), (n_steps, 64))
        optimizer = torch.optim.Adam(network.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=n_steps)
        for batch in batches:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(network(inputs[batch]), targets[batch]).backward()
            optimizer.step()
            schedule.step()
        network.double()
        # On the unit sphere, whose area is 4 pi, these norms give root mean squares.
        value, both = (sobolev_error(network, target, sphere, s, 2, random_state=n_seeds) for s in (0, 1))
        errors = np.sqrt(np.array([value**2, both**2 - value**2]) / (4 * np.pi))
        result = robustness(network, X[1000:], y[1000:], PERTURBATION, n_steps=8)
        rows.append([*errors, result.lipschitz, result.risk, result.adversarial_risk, result.bound])
    return Trained(n_blocks, n_channels, *np.median(rows, axis=0))
