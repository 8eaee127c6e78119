"""Lay signals out as the blocks of one literal ConvResNet."""

import hashlib
from collections.abc import Iterator

import numpy as np
import torch

from .._util import FloatArray, check_counts
from ._convresnet import ConvResNet, OneSidedConv
from ._signal import Signal, Units, concatenate

Level = tuple[FloatArray, FloatArray]
"""A filter of shape (out_channels, in_channels, K) and its bias."""

MAX_WEIGHTS = 5 * 10**9
MAX_layers = 10**6
MAX_WIDTH = 4096


def check_size(n_weights: float, n_layers: float, width: float, remedy: str) -> None:
    """Refuse, before it is built, a network that would take minutes to run or gigabytes to hold."""
    if n_weights > MAX_WEIGHTS or n_layers > MAX_layers or width > MAX_WIDTH:
        raise ValueError(
            f"The literal network would be too large: about {n_weights:.1e} weights in {n_layers:,.0f} "
            f"layers of up to {width:,.0f} channels. The limits are {MAX_WEIGHTS:.0e} weights, "
            f"{MAX_layers:,} layers and {MAX_WIDTH:,} channels. {remedy}"
        )


def layer_widths(signal: Signal) -> list[int]:
    """Return the channels in each layer of a block that computes `signal`, without building the block."""
    return [sum(units.size for units in layer) for layer in _schedule(Units(2 * len(signal), signal))]


class NetworkBuilder:
    """Write a float64 ConvResNet block by block, in terms of signals.

    The first block moves the coordinates into channels of the first row. All later work happens in that row,
    with filters of length one. Blocks talk through registers, which are channels of the residual state. A
    block can only add nonnegative numbers, so a register is the difference of two channels. Equal layers are
    stored once.

    A signal is evaluated anew by each block that uses it, from the registers as they are at that time.

    Parameters
    ----------
    in_features : int
        The ambient dimension `D`.
    kernel_size : int, optional
        The longest filter, at least 2 unless `D` is 1. It changes the depth of the first block, and not the
        function. By default `D`.

    Attributes
    ----------
    input : Signal of length D
        The register that holds the point.

    Examples
    --------
    >>> from manifold_convres.nn import relu
    >>> builder = NetworkBuilder(2)
    >>> x = builder.input
    >>> larger = builder.compile(x[0] + relu(x[1] - x[0]))
    >>> larger(torch.tensor([[1.0, 3.0], [-2.0, -5.0]])).tolist()
    [3.0, -2.0]
    """

    def __init__(self, in_features: int, kernel_size: int | None = None) -> None:
        kernel_size = in_features if kernel_size is None else kernel_size
        check_counts(in_features=in_features, kernel_size=kernel_size)
        if kernel_size == 1 < in_features:
            raise ValueError("kernel_size must be at least 2: a shorter filter never mixes two coordinates.")
        self._n_channels = 1
        self._first_channel: dict[Units, int] = {}
        self._distinct: dict[tuple[tuple[int, ...], bytes], Level] = {}
        self.input = self.register(in_features)
        self._blocks = [list(_gather(in_features, kernel_size))]

    def register(self, size: int = 1) -> Signal:
        """Return a new register of `size` numbers, which start at zero."""
        units = Units(2 * size)
        self._first_channel[units] = self._n_channels
        self._n_channels += units.size
        return Signal({units: np.kron(np.eye(size), [1.0, -1.0])}, np.zeros(size))

    def add_block(self, *updates: tuple[Signal, Signal]) -> None:
        """Append one block that does ``register += increment`` for each pair, all at once.

        The pair ``(register, value - register)`` overwrites a register, so that its channels serve again.
        """
        channels, increments = [], []
        for register, increment in updates:
            units = next(iter(register.terms))
            if units not in self._first_channel or not units.size == 2 * len(register) == 2 * len(increment):
                raise ValueError("Each update must pair a whole register with a signal of the same length.")
            positive = self._first_channel[units] + np.arange(0, units.size, 2)
            channels += [positive, positive + 1]
            increments += [increment, -increment]
        written = concatenate(increments)
        *layers, (weight, bias) = self._lay_out(Units(len(written), written))
        scatter = np.equal.outer(np.arange(self._n_channels), np.concatenate(channels)).astype(float)
        self._blocks.append([*layers, self._shared(np.tensordot(scatter, weight, 1), scatter @ bias)])

    def store(self, signal: Signal) -> Signal:
        """Compute `signal` once, in a block of its own, and return the register that holds it."""
        register = self.register(len(signal))
        self.add_block((register, signal))
        return register

    def convolve(self, blocks: list[list[Level]], readout: FloatArray) -> Signal:
        """Run residual `blocks` over all rows, in channels of their own. Return the readout's register.

        The first block reads the input as one channel. The `readout` has shape (k, channels, rows).
        """
        own = self._n_channels + np.arange(readout.shape[1])
        self._n_channels += len(own)
        result, size = self.register(len(readout)), 2 * len(readout)
        signed = np.kron(readout, [[[1.0]], [[-1.0]]])
        # A block reads and writes the whole state, and the readout's long filter should not do both.
        last: list[Level] = [(signed, np.zeros(size)), (np.eye(size)[..., None], np.zeros(size))]
        place, laid_out = np.eye(self._n_channels), []
        for index, block in enumerate([*blocks, last]):
            layers, written = list(block), place[:, -size:] if block is last else place[:, own]
            if index:
                layers[0] = place[:, own] @ layers[0][0], layers[0][1]
            layers[-1] = np.tensordot(written, layers[-1][0], 1), written @ layers[-1][1]
            laid_out.append(layers)
        # Only the first row is computed after the input is gathered there, so these come before.
        self._blocks[:0] = laid_out
        return result

    def compile(self, output: Signal, squeeze: bool = True) -> ConvResNet:
        """Return the network that maps (n, D) to `output`: (n, k), or (n,) if `k` is 1 and `squeeze` is set.

        Its weights are frozen. ``requires_grad_()`` makes them trainable, with equal layers tied.
        """
        if any(units.depth for units in output.terms):
            output = self.store(output)
        readout = np.zeros((len(output), 1, self._n_channels))
        for units, matrix in output.terms.items():
            readout[:, 0, self._first_channel[units] + np.arange(units.size)] = matrix

        modules: dict[tuple[int, bool, bool], OneSidedConv] = {}

        def module(layer: Level, first: bool, last: bool) -> OneSidedConv:
            key = id(layer), first, last
            if key not in modules:
                # The state has grown since the block was laid out, so widen the two layers that touch it.
                weight, bias = layer
                rows = self._n_channels - weight.shape[0] if last else 0
                columns = self._n_channels - weight.shape[1] if first else 0
                weight, bias = np.pad(weight, ((0, rows), (0, columns), (0, 0))), np.pad(bias, (0, rows))
                modules[key] = OneSidedConv(torch.from_numpy(weight), torch.from_numpy(bias))
            return modules[key]

        blocks = [
            [module(layer, i == 0, i == len(block) - 1) for i, layer in enumerate(block)]
            for block in self._blocks
        ]
        network = ConvResNet.from_layers(
            len(self.input), blocks, torch.from_numpy(readout), torch.tensor(output.bias), squeeze
        )
        return network.requires_grad_(False)

    def _lay_out(self, last: Units) -> Iterator[Level]:
        """Yield the layers that lead to `last`. Units are never negative, so a ReLU can carry them along."""
        columns, n_columns = self._first_channel, self._n_channels
        repeated: dict[object, Level] = {}
        for depth, present in enumerate(_schedule(last), start=1):
            rows, n_rows = {}, 0
            reads: list[tuple[int, int, int, FloatArray | None]] = []
            biases = []
            for units in present:
                rows[units] = n_rows
                if units.source is not None and units.depth == depth:
                    reads += [(n_rows, columns[u], u.size, m) for u, m in units.source.terms.items()]
                    biases.append((n_rows, units.source.bias))
                else:
                    reads.append((n_rows, columns[units], units.size, None))
                n_rows += units.size
            # Most layers repeat the one before, which shows in the identity of their parts.
            key = n_columns, *((*read[:3], id(read[3])) for read in reads), *((r, id(b)) for r, b in biases)
            if key not in repeated:
                weight, bias = np.zeros((n_rows, n_columns, 1)), np.zeros(n_rows)
                for row, column, size, matrix in reads:
                    matrix = np.eye(size) if matrix is None else matrix
                    weight[row : row + len(matrix), column : column + size, 0] = matrix
                for row, values in biases:
                    bias[row : row + len(values)] = values
                repeated[key] = self._shared(weight, bias)
            yield repeated[key]
            columns, n_columns = rows, n_rows

    def _shared(self, weight: FloatArray, bias: FloatArray) -> Level:
        digest = hashlib.sha256(weight.data)
        digest.update(bias.data)
        return self._distinct.setdefault((weight.shape, digest.digest()), (weight, bias))


def _schedule(last: Units) -> list[list[Units]]:
    """Return the units in each layer: computed as early as possible, and kept until their last use."""
    kept_until, pending = {last: last.depth}, [last]
    while pending:
        reader = pending.pop()
        for units in reader.source.terms if reader.source is not None else ():
            if units not in kept_until:
                pending.append(units)
            kept_until[units] = max(kept_until.get(units, 0), reader.depth - 1)
    layers: list[list[Units]] = [[] for _ in range(last.depth + 1)]
    for units in sorted(kept_until, key=lambda units: units.serial):
        for layer in layers[units.depth : kept_until[units] + 1]:
            layer.append(units)
    return layers[1:]


def _gather(in_features: int, kernel_size: int) -> Iterator[Level]:
    """Yield the layers that put ``relu(x_j)`` and ``relu(-x_j)`` in channels 2j + 1 and 2j + 2 of row one."""
    yield np.array([1.0, -1.0]).reshape(2, 1, 1), np.zeros(2)
    done = 1
    while done < in_features:
        # The newest pair of channels holds x moved up by `done - 1` rows, so its taps reach the next rows.
        new = min(kernel_size - 1, in_features - done)
        weight = np.zeros((2 * (done + new), 2 * done, new + 1))
        weight[: 2 * done, :, 0] = np.eye(2 * done)
        index = np.arange(2 * new)
        weight[2 * done + index, 2 * done - 2 + index % 2, 1 + index // 2] = 1
        yield weight, np.zeros(len(weight))
        done += new
    yield np.eye(2 * done + 1, 2 * done, -1)[:, :, None], np.zeros(2 * done + 1)
