"""Learn the next state of a field on a torus, with stock torch and with torch_layoutops.

Both runs start from the same weights and see the same batches, so their losses should agree and
only their step times differ.
"""

import argparse
import math

import torch
import torch.nn.functional as F
from side_by_side import train
from torch import Tensor, nn

import torch_layoutops as lo

CHANNELS = 32
C0 = 8  # channels in a block


class StockOps:
    fold = staticmethod(F.fold)
    unfold = staticmethod(F.unfold)

    @staticmethod
    def wrap(x: Tensor) -> Tensor:
        return F.pad(x, (1, 1, 1, 1), "circular")

    @staticmethod
    def to_blocks(x: Tensor) -> Tensor:
        return x.unflatten(1, (-1, C0)).permute(0, 1, 3, 4, 2).contiguous()

    @staticmethod
    def from_blocks(x: Tensor) -> Tensor:
        return x.permute(0, 1, 4, 2, 3).flatten(1, 2)


class LayoutOps:
    fold = staticmethod(lo.fold)
    unfold = staticmethod(lo.unfold)

    @staticmethod
    def wrap(x: Tensor) -> Tensor:
        return lo.circular_pad(x, (1, 1, 1, 1))

    @staticmethod
    def to_blocks(x: Tensor) -> Tensor:
        return lo.transdata(x, "NCHW", "NC1HWC0", c0=C0)

    @staticmethod
    def from_blocks(x: Tensor) -> Tensor:
        return lo.transdata(x, "NC1HWC0", "NCHW")


class Stepper(nn.Module):
    """Periodic convolutions around a mix within overlapping windows and one within blocks."""

    def __init__(self, ops: type[StockOps] | type[LayoutOps]) -> None:
        super().__init__()
        self.ops = ops
        self.lift = nn.Conv2d(1, CHANNELS, 3)
        self.window_mix = nn.Parameter(torch.randn(9, 9) / 9)
        self.block_mix = nn.Linear(C0, C0)
        self.project = nn.Conv2d(CHANNELS, 1, 3)

    def forward(self, field: Tensor) -> Tensor:
        ops = self.ops
        x = F.relu(self.lift(ops.wrap(field)))
        windows = ops.unfold(ops.wrap(x), 3, stride=2).unflatten(1, (CHANNELS, 9))
        mixed = self.window_mix.expand(*windows.shape[:2], 9, 9) @ windows
        x = x + ops.fold(mixed.flatten(1, 2), x.shape[2:], 3, padding=1, stride=2)
        x = ops.from_blocks(self.block_mix(ops.to_blocks(x)))
        return field + self.project(ops.wrap(x))


def simulate(count: int, size: int) -> tuple[Tensor, Tensor]:
    """Smooth random fields, and the same after drift and diffusion, solved in Fourier space."""
    ky = 2 * math.pi * torch.fft.fftfreq(size).unsqueeze(1)
    kx = 2 * math.pi * torch.fft.rfftfreq(size)
    k_squared = kx**2 + ky**2
    spectrum = torch.fft.rfft2(torch.randn(count, 1, size, size)) * torch.exp(-2 * k_squared)
    evolution = torch.exp(-1j * (1.5 * kx + 0.7 * ky) - 0.4 * k_squared)
    now, later = (torch.fft.irfft2(s, (size, size)) for s in (spectrum, spectrum * evolution))
    return now / now.std(), later / now.std()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--size", type=int, default=64, help="cells along each side of the torus")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if args.steps < 1 or args.size < 2:
        parser.error("expected at least 1 step and a size of at least 2")
    torch.manual_seed(0)
    now, later = (fields.to(args.device) for fields in simulate(256, args.size))
    models = {
        "stock torch": lambda: Stepper(StockOps),
        "torch_layoutops": lambda: Stepper(LayoutOps),
    }
    train(models, now, later, args.steps)


if __name__ == "__main__":
    main()
