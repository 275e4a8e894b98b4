"""Blocks that multiply sliding windows and sum them: as their authors write them, and with ours."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_layoutops as lo

Function = Callable[..., Tensor]


class Block(NamedTuple):
    stock: Function
    ours: Function
    shapes: list[tuple[int, ...]]
    multiply_adds: int  # forward
    channels_last: bool = False

    def inputs(self, dtype: torch.dtype) -> list[Tensor]:
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        return [torch.randn(shape).to(dtype, memory_format=layout) for shape in self.shapes]


def involution(image: tuple[int, ...], kernel: int, groups: int, stride: int = 1) -> Block:
    (n, c, *size), taps, window = image, kernel**2, (kernel, 1, kernel // 2, stride)
    h, w = (side // stride for side in size)

    def stock(x: Tensor, weights: Tensor) -> Tensor:
        columns = F.unfold(x, *window).view(n, groups, -1, taps, h, w)
        return (weights.view(n, groups, 1, taps, h, w) * columns).sum(3).view(n, c, h, w)

    def ours(x: Tensor, weights: Tensor) -> Tensor:
        return lo.aggregate(x, weights.unflatten(1, (groups, taps)), *window)

    return Block(stock, ours, [image, (n, groups * taps, h, w)], n * c * h * w * taps)


def local_attention(image: tuple[int, ...], kernel: int, heads: int, dilation: int = 1) -> Block:
    (n, c, h, w), taps, window = image, kernel**2, (kernel, dilation, kernel // 2 * dilation)
    scale = (c // heads) ** -0.5

    def stock(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        keys, values = (F.unfold(x, *window).view(n, heads, -1, taps, h * w) for x in (k, v))
        scores = (q.view(n, heads, -1, 1, h * w) * keys).sum(2, keepdim=True) * scale
        return (scores.softmax(3) * values).sum(3).view(image)

    def ours(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        weights = lo.correlate(k, q, *window, groups=heads).mul_(scale).softmax(2)
        return lo.aggregate(v, weights, *window)

    return Block(stock, ours, [image] * 3, 2 * prod(image) * taps)


def cost_volume(image: tuple[int, ...], kernel: int) -> Block:
    n, c, h, w = image

    def stock(first: Tensor, second: Tensor) -> Tensor:
        columns = F.unfold(second, kernel, padding=kernel // 2).view(n, c, -1, h, w)
        return (first.unsqueeze(2) * columns).sum(1)

    def ours(first: Tensor, second: Tensor) -> Tensor:
        return lo.correlate(second, first, kernel, padding=kernel // 2).squeeze(1)

    return Block(stock, ours, [image] * 2, prod(image) * kernel**2)


def upsampling(image: tuple[int, ...], kernel: int, scale: int) -> Block:
    """CARAFE, or with a kernel of 3 and a scale of 8, RAFT's. The weights are normalised."""
    (n, c, h, w), taps, sets = image, kernel**2, scale**2

    def stock(x: Tensor, weights: Tensor) -> Tensor:
        columns = F.unfold(x, kernel, padding=kernel // 2).view(n, c, taps, 1, h, w)
        fine = (weights.view(n, 1, taps, sets, h, w) * columns).sum(2)
        return F.pixel_shuffle(fine.flatten(1, 2), scale)

    def ours(x: Tensor, weights: Tensor) -> Tensor:
        by_set = weights.view(n, 1, taps, sets, h, w).transpose(2, 3)
        fine = lo.aggregate(x, by_set, kernel, padding=kernel // 2)
        return lo.fold(fine.view(n, c * sets, h * w), (h * scale, w * scale), scale, stride=scale)

    return Block(stock, ours, [image, (n, taps * sets, h, w)], prod(image) * taps * sets)


def dynamic_conv_1d(signal: tuple[int, ...], kernel: int, heads: int) -> Block:
    n, _, length = signal

    def stock(x: Tensor, weights: Tensor) -> Tensor:
        columns = F.unfold(x.unsqueeze(-1), (kernel, 1), padding=(kernel // 2, 0))
        return (
            (columns.view(n, heads, -1, kernel, length) * weights.unsqueeze(2)).sum(3).view(signal)
        )

    ours = partial(lo.aggregate, kernel_size=kernel, padding=kernel // 2)
    return Block(stock, ours, [signal, (n, heads, kernel, length)], prod(signal) * kernel)


def kernel_splatting(image: tuple[int, ...], kernel: int) -> Block:
    n, _, h, w = image

    def stock(values: Tensor, weights: Tensor) -> Tensor:
        columns = (values.unsqueeze(2) * weights).view(n, -1, h * w)
        return F.fold(columns, (h, w), kernel, padding=kernel // 2)

    ours = partial(lo.splat, output_size=(h, w), kernel_size=kernel, padding=kernel // 2)
    return Block(stock, ours, [image, (n, 1, kernel**2, h, w)], prod(image) * kernel**2)


BLOCKS = {
    "involution": involution((2, 64, 56, 56), 7, 4),
    "local attention": local_attention((2, 64, 32, 32), 7, 2),
    "cost volume": cost_volume((1, 64, 48, 64), 9),
    "CARAFE": upsampling((1, 64, 40, 40), 5, 2),
    "involution, 14x14": involution((4, 256, 14, 14), 7, 16),
    "involution, 7x7": involution((8, 512, 7, 7), 7, 32),
    "involution, stride 2": involution((2, 128, 56, 56), 7, 8, 2),
    "involution, channels_last": involution((2, 64, 56, 56), 7, 4)._replace(channels_last=True),
    "dilated attention, 3x3": local_attention((2, 96, 56, 56), 3, 3, 2),
    "convex upsampling": upsampling((2, 2, 46, 62), 3, 8),
    "kernel prediction": involution((1, 3, 192, 192), 11, 1),
    "ConvBERT": dynamic_conv_1d((8, 384, 256), 9, 6),
    "kernel splatting": kernel_splatting((1, 4, 128, 128), 11),
}
