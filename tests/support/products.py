"""aggregate, correlate and splat by their definitions: through columns, in float64."""

from math import prod
from typing import NamedTuple

import torch
import torch.nn.functional as F

from . import convs, oracles


class Call(NamedTuple):
    batch: int
    groups: int
    channels: int  # of a group
    sets: tuple  # (M,) or ()
    size: tuple
    window: tuple  # kernel_size, dilation, padding as pairs, stride
    modes: list

    @property
    def counts(self):
        return tuple(oracles.window_counts(self.size, *self.window))

    @property
    def image_shape(self):
        return self.batch, self.groups * self.channels, *self.size

    @property
    def query_shape(self):
        return *self.image_shape[:2], *self.sets, *self.counts

    @property
    def weights_shape(self):
        return self.batch, self.groups, *self.sets, prod(self.window[0]), *self.counts

    def shapes(self, op):
        """Of its two tensors."""
        first = self.query_shape if op == "splat" else self.image_shape
        return first, self.query_shape if op == "correlate" else self.weights_shape

    def arguments(self, op):
        """The others, by name."""
        names = "kernel_size", "dilation", "padding", "stride"
        own = {"correlate": {"groups": self.groups}, "splat": {"output_size": self.size}}
        return dict(
            zip(names, self.window, strict=True), padding_mode=self.modes, **own.get(op, {})
        )

    def pixels(self):
        """The flat pixel under each tap and window, counted from 1. Zero padding is 0."""
        cells = torch.arange(1, prod(self.size) + 1).view(1, 1, *self.size)
        padded = convs.padded(cells, self.window[2], self.modes)
        unpadded = [(0, 0)] * len(self.size)
        return oracles.unfold(padded, *self.window[:2], unpadded, self.window[3])[0]

    def expected(self, op, first, second, pixels=None):
        """Differentiably. The dims in between are (N, G, C // G, M, T, L)."""
        n, g, c, m = *self[:3], prod(self.sets)
        pixels = self.pixels() if pixels is None else pixels
        taps, windows = pixels.shape
        first, second = first.double(), second.double()
        if op == "correlate":
            second = second.reshape(n, g, c, m, 1, windows)
        else:
            second = second.expand(self.weights_shape).reshape(n, g, 1, m, taps, windows)
        if op == "splat":
            columns = (first.reshape(n, g, c, m, 1, windows) * second).sum(3).flatten(-2)
            image = columns.new_zeros(n, g, c, prod(self.size) + 1)
            return image.index_add(3, pixels.flatten(), columns)[..., 1:].reshape(self.image_shape)
        columns = F.pad(first.reshape(n, g, c, 1, prod(self.size)), (1, 0))[..., pixels]
        if op == "aggregate":
            return (columns * second).sum(4).reshape(self.query_shape)
        return (columns * second).sum(2).reshape(self.weights_shape)


def drawn_call(rng, large=False):
    while True:
        rank, axes = rng.choice([1, 2, 2, 2, 3]), []
        for _ in range(rank):
            kernel = rng.choice([1, 2, 3, 3, 5, 7, 12][: 7 - 3 * (rank == 3)])
            dilation, stride = rng.choice([1, 1, 1, 2, 3, 40]), rng.choice([1, 1, 1, 2, 2, 3, 7])
            reach = dilation * (kernel - 1) + 1
            sides = [rng.choice([0, 1, reach // 2, reach // 2, reach + 1]) for _ in "ab"]
            size = rng.choice([7, 14, 16, 33, 56, 130, 700, 9000] if large else [1, 2, 4, 7, 8, 18])
            axes.append((max(size, reach - sum(sides)), kernel, dilation, tuple(sides), stride))
        size, *window = zip(*axes, strict=True)
        modes = convs.drawn_modes(rng, size, window[2]) if rng.random() < 0.5 else ["zeros"] * rank
        planes = [rng.choice(each) for each in ([1, 1, 2, 3], [1, 2, 3], [1, 2, 3, 8, 16, 21, 40])]
        call = Call(
            *planes, rng.choice([(), (), (1,), (2,), (4,), (7,)]), size, tuple(window), modes
        )
        padded = prod(n + sum(sides) for n, sides in zip(size, window[2], strict=True))
        cells = max(prod(call.weights_shape), padded * call.batch * call.groups) * call.channels
        if (200_000 < cells < 3_000_000) if large else cells < 60_000:
            return call
