"""Blocks of real models, in stock's modules so that `convert` and `patch` can reach them."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Involution(nn.Module):
    """RedNet's: each pixel has its own 7x7 weights, which all channels share."""

    def __init__(self) -> None:
        super().__init__()
        self.unfold = nn.Unfold(7, padding=3)

    def forward(self, x: Tensor, weights: Tensor) -> Tensor:
        n, c, h, w = x.shape
        return (self.unfold(x).view(n, c, 49, h, w) * weights.unsqueeze(1)).sum(2)


def _ring(channels: int, out: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(channels, out, 3, stride, 1, padding_mode="circular")


def periodic_block(channels: int = 32, convs: int = 3) -> nn.Module:
    layers = [
        (nn.GroupNorm(8, channels), nn.GELU(), _ring(channels, channels)) for _ in range(convs)
    ]
    return nn.Sequential(*sum(layers, ()))


class PeriodicUNet(nn.Module):
    """Two levels of PDEArena's."""

    def __init__(self) -> None:
        super().__init__()
        self.lift, self.fine, self.down = _ring(4, 32), periodic_block(32, 1), _ring(32, 64, 2)
        self.coarse, self.up, self.project = periodic_block(64, 1), _ring(96, 32), _ring(32, 4)

    def forward(self, x: Tensor) -> Tensor:
        skip = self.fine(self.lift(x))
        coarse = F.interpolate(self.coarse(self.down(skip)), scale_factor=2.0)
        return self.project(F.gelu(self.up(torch.cat([skip, coarse], 1))))


class Stencil(nn.Module):
    """A step of diffusion with a learnt rate, by the five-point Laplacian."""

    def __init__(self, pad: nn.Module) -> None:
        super().__init__()
        self.pad, self.rate = pad, nn.Parameter(torch.full((8, 1, 1), 0.1))

    def forward(self, x: Tensor) -> Tensor:
        p = self.pad(x)
        around = p[..., :-2, 1:-1] + p[..., 2:, 1:-1] + p[..., 1:-1, :-2] + p[..., 1:-1, 2:]
        return x + self.rate * (around - 4 * x)


class ScaledPatches(nn.Module):
    """FuseFormer's soft split and soft composition, with a weight for each row between them."""

    def __init__(self) -> None:
        super().__init__()
        self.unfold, self.fold = nn.Unfold(7, 1, 3, 3), nn.Fold((60, 108), 7, 1, 3, 3)
        self.scale = nn.Parameter(torch.randn(40 * 49, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.fold(self.unfold(x) * self.scale)


class OutlookAttention(nn.Module):
    """VOLO's token mixer on (N, 28, 28, C): each window is mixed by weights from its centre."""

    def __init__(self, channels: int = 192, heads: int = 6) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(channels)
        self.values = nn.Linear(channels, channels, bias=False)
        self.weights = nn.Linear(channels, heads * 9 * 9)
        self.project = nn.Linear(channels, channels)
        self.unfold, self.fold = nn.Unfold(3, 1, 1, 2), nn.Fold(28, 3, 1, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        n, _, _, c = x.shape
        normed = self.norm(x)
        windows = self.unfold(self.values(normed).permute(0, 3, 1, 2))
        windows = windows.view(n, self.heads, c // self.heads, 9, -1).permute(0, 1, 4, 3, 2)
        centres = F.avg_pool2d(normed.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)
        weights = self.weights(centres).view(n, -1, self.heads, 9, 9).transpose(1, 2)
        mixed = (weights * (c // self.heads) ** -0.5).softmax(-1) @ windows
        columns = mixed.permute(0, 1, 4, 3, 2).reshape(n, c * 9, -1)
        return x + self.project(self.fold(columns).permute(0, 2, 3, 1))


class FusionFeedForward(nn.Module):
    """FuseFormer's MLP on (frames, tokens, C): overlapping hidden patches are averaged."""

    def __init__(self, channels: int = 512, hidden: int = 40 * 49) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.expand = nn.Linear(channels, hidden)
        self.fold = nn.Fold((60, 108), 7, padding=3, stride=3)
        self.unfold = nn.Unfold(7, padding=3, stride=3)
        self.reduce = nn.Linear(hidden, channels)

    def forward(self, x: Tensor) -> Tensor:
        cover = self.fold(x.new_ones(x.shape[0], 49, x.shape[1]))
        frames = self.fold(self.expand(self.norm(x)).mT) / cover
        return x + self.reduce(self.unfold(frames).mT.contiguous().relu())


class ConvexUpsampling(nn.Module):
    """RAFT's: each fine pixel is a convex mix of the 3x3 coarse flows around it."""

    def __init__(self) -> None:
        super().__init__()
        self.unfold = nn.Unfold(3, padding=1)

    def forward(self, flow: Tensor, mask: Tensor) -> Tensor:
        n, _, h, w = flow.shape
        mix = mask.view(n, 1, 9, 8, 8, h, w).softmax(2)
        fine = (mix * self.unfold(8 * flow).view(n, 2, 9, 1, 1, h, w)).sum(2)
        return fine.permute(0, 1, 4, 2, 5, 3).reshape(n, 2, 8 * h, 8 * w)


def soft_split() -> nn.Module:
    """T2T-ViT's first."""
    return nn.Sequential(nn.Unfold(7, 1, 2, 4), _Tokens(), nn.LayerNorm(147), nn.Linear(147, 64))


class _Tokens(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mT


class OverlapAdd(nn.Module):
    """The end of Vocos: frames are windowed and added."""

    def __init__(self) -> None:
        super().__init__()
        self.fold = nn.Fold((1, 374 * 256 + 1024), (1, 1024), stride=(1, 256))
        self.window = nn.Buffer(torch.hann_window(1024))

    def forward(self, frames: Tensor) -> Tensor:
        return self.fold((frames * self.window).mT)[:, 0, 0, 384:-384]


class PatchMixer(nn.Module):
    """MobileViTv2's: a mix of the pixels that have the same place in their patch."""

    def __init__(self) -> None:
        super().__init__()
        self.unfold, self.fold = nn.Unfold(2, stride=2), nn.Fold(32, 2, stride=2)
        self.mix = nn.Conv2d(128, 128, 1)

    def forward(self, x: Tensor) -> Tensor:
        patches = self.unfold(x).unflatten(1, (-1, 4))
        return self.fold((patches + self.mix(patches)).flatten(1, 2))


def reflecting_block() -> nn.Module:
    """Half of CycleGAN's residual block."""
    return nn.Sequential(
        nn.ReflectionPad2d(1), nn.Conv2d(64, 64, 3), nn.InstanceNorm2d(64), nn.ReLU()
    )


class Block(NamedTuple):
    make: Callable[[], nn.Module]
    shapes: list[tuple[int, ...]]
    trains: bool


BLOCKS = {
    "involution": Block(Involution, [(2, 64, 56, 56), (2, 49, 56, 56)], False),
    "involution, training": Block(Involution, [(2, 64, 56, 56), (2, 49, 56, 56)], True),
    "periodic convs": Block(periodic_block, [(4, 32, 64, 64)], True),
    "periodic U-Net": Block(PeriodicUNet, [(4, 4, 64, 64)], True),
    "stencil": Block(lambda: Stencil(nn.CircularPad2d(1)), [(4, 8, 256, 256)], True),
    "scaled patches": Block(ScaledPatches, [(2, 40, 60, 108)], True),
    "outlook attention": Block(OutlookAttention, [(4, 28, 28, 192)], True),
    "fusion feed-forward": Block(FusionFeedForward, [(2, 720, 512)], False),
    "convex upsampling": Block(ConvexUpsampling, [(4, 2, 46, 62), (4, 576, 46, 62)], True),
    "soft split": Block(soft_split, [(8, 3, 224, 224)], False),
    "overlap-add": Block(OverlapAdd, [(8, 375, 1024)], False),
    "patch mixer": Block(PatchMixer, [(8, 128, 32, 32)], False),
    "reflecting conv": Block(reflecting_block, [(2, 64, 64, 64)], True),
}
