"""The optimisers, for stacks of weight matrices."""

from collections.abc import Sequence

import torch
from torch import Tensor

_MOMENTUM, _MEMORY = 0.85, 0.95
_DECAY = 0.05


class Adam:
    """Adam for stacks of matrices, `rotated` into the eigenvectors of each gradient's two Gram matrices.

    The rotation, known as SOAP, approximates Gauss-Newton steps. At jumps and creases, 500 such steps
    beat 700 plain ones.
    """

    def __init__(self, weights: list[Tensor], rotated: bool) -> None:
        self.rotated, self.count = rotated, 0
        self.state = [[torch.zeros_like(w), torch.zeros_like(w)] for w in weights]
        for state, w in zip(self.state, weights, strict=True):
            state += [w.new_zeros(len(w), side, side) for side in w.shape[1:] * 2 * rotated]

    def step(self, weights: list[Tensor], gradients: Sequence[Tensor], rate: float) -> None:
        self.count += 1
        rate *= (1 - _MEMORY**self.count) ** 0.5 / (1 - _MOMENTUM**self.count)
        for weight, gradient, (mean, square, *rest) in zip(weights, gradients, self.state, strict=True):
            mean.lerp_(gradient, 1 - _MOMENTUM)
            if self.rotated:
                rows, columns, left, right = rest
                rows.baddbmm_(gradient, gradient.mT, beta=_MEMORY)
                columns.baddbmm_(gradient.mT, gradient, beta=_MEMORY)
                if self.count % 10 == 1 or self.count in (2, 4):
                    left[:], right[:] = _eigenvectors(rows), _eigenvectors(columns)
                gradient, mean = left.mT.bmm(gradient).bmm(right), left.mT.bmm(mean).bmm(right)
            square.lerp_(gradient * gradient, 1 - _MEMORY)
            change = mean / square.sqrt().add_(1e-9)
            weight.sub_(left.bmm(change).bmm(right.mT) if self.rotated else change, alpha=rate)


def _eigenvectors(gram: Tensor) -> Tensor:
    # Dead units leave equal, zero eigenvalues, on which the solver can fail. A graded shift parts them.
    shift = torch.linspace(1e-6, 2e-6, gram.shape[1], dtype=torch.float64, device=gram.device).diag()
    return torch.linalg.eigh(gram / (gram.amax(dim=(1, 2), keepdim=True) + 1e-30) + shift)[1]


class Muon:
    """Nesterov momentum whose steps have all their singular values near one, for one stack of matrices.

    On small batches it gains as much as the rotation of `Adam` does, in a third of the time.
    """

    def __init__(self, weights: Tensor) -> None:
        self.momentum = torch.zeros_like(weights)

    def step(self, weights: Tensor, gradient: Tensor, rate: float) -> None:
        change = gradient.add(self.momentum.mul_(0.9).add_(gradient), alpha=0.9)
        change /= torch.linalg.matrix_norm(change, keepdim=True) + 1e-12
        for _ in range(5):  # Newton-Schulz steps, with the coefficients of Jordan et al. (2024)
            gram = change.mT @ change
            change = change.baddbmm(change, gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), beta=3.4445)
        weights.mul_(1 - _DECAY * rate).sub_(change, alpha=rate)
