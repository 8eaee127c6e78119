"""The paper's experiment: robust classification as a ConvResNet grows wider and deeper.

python benchmarks/robustness.py [--seeds 3] [--jobs 2]
"""

import argparse

import numpy as np
import torch
from common import header, row
from joblib import Parallel, delayed
from signals import wavelets
from torch.nn.functional import cross_entropy, normalize

from manifold_convres import theory
from manifold_convres.nn import ConvResNet

SIZES = [(2, 4), (2, 8), (2, 16), (2, 32), (1, 16), (4, 16), (8, 16)]
RADIUS, STEPS, BATCH = 0.3, 600, 32


def train(X, y, n_blocks, n_channels, adversarial):
    """Adam on the cross-entropy, at the points or after one step of attack from a random start."""
    network = ConvResNet(X.shape[1], n_blocks, n_channels, kernel_size=5, out_features=int(y.max()) + 1)
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=STEPS)
    for batch in torch.randint(len(X), (STEPS, BATCH)):
        x = X[batch]
        if adversarial:
            start = (x + 0.1 * RADIUS * normalize(torch.randn_like(x))).requires_grad_()
            x = x + RADIUS * normalize(torch.autograd.grad(cross_entropy(network(start), y[batch]), start)[0])
        optimiser.zero_grad()
        cross_entropy(network(x), y[batch]).backward()
        optimiser.step()
        schedule.step()
    return network


def measure(size, adversarial, seed):
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    X, y = map(np.concatenate, zip(*(wavelets(rng) for _ in range(4)), strict=True))
    network = train(torch.tensor(X[400:]).float(), torch.tensor(y[400:]), *size, adversarial)
    found = theory.robustness(network, X[:400], y[:400], RADIUS, n_steps=6)
    return found.accuracy, found.adversarial_accuracy, found.lipschitz


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    cases = [(size, attack, seed) for size in SIZES for attack in (False, True) for seed in range(args.seeds)]
    results = Parallel(args.jobs)(delayed(measure)(*case) for case in cases)
    header("Blocks", "Channels", *["Clean", "Attacked", "Lipschitz"] * 2)
    for size, both in zip(SIZES, np.reshape(results, (len(SIZES), 2, -1, 3)).mean(axis=2), strict=True):
        row(*size, *(text for a, b, slope in both for text in (f"{a:.1%}", f"{b:.1%}", f"{slope:.0f}")))


if __name__ == "__main__":
    main()
