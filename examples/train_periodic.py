"""Learn the next state of a field on a torus, with stock torch and with torch_layoutops.

Both runs start from the same weights and see the same batches, so their losses should agree and
only their step times differ. They take their steps in turns, so a busy machine slows both alike.
"""

import argparse
import math
from statistics import median
from time import perf_counter

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import trange

import torch_layoutops as lo

CHANNELS = 32
C0 = 8  # channels in a block
BATCH = 8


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


class Run:
    """One model in training, and the time of each of its steps."""

    def __init__(self, ops: type[StockOps] | type[LayoutOps], device: str) -> None:
        torch.manual_seed(1)
        self.model = Stepper(ops).to(device)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=3e-3)
        self.seconds: list[float] = []

    def loss(self, now: Tensor, later: Tensor) -> Tensor:
        return F.mse_loss(self.model(now), later)

    def step(self, now: Tensor, later: Tensor) -> float:
        start = perf_counter()
        self.optimizer.zero_grad()
        loss = self.loss(now, later)
        loss.backward()
        self.optimizer.step()
        value = loss.item()  # waits for the device
        self.seconds.append(perf_counter() - start)
        return value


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
    stock, ours = Run(StockOps, args.device), Run(LayoutOps, args.device)
    runs, held_out = {"stock torch": stock, "torch_layoutops": ours}, (now[:BATCH], later[:BATCH])
    first_loss = {name: run.loss(*held_out).item() for name, run in runs.items()}

    progress = trange(args.steps, desc="training both", leave=False, disable=None)
    for _ in progress:
        batch = torch.randint(BATCH, len(now), (BATCH,))
        losses = {name: run.step(now[batch], later[batch]) for name, run in runs.items()}
        progress.set_postfix(losses, refresh=False)

    for name, run in runs.items():
        print(
            f"{name:<16} loss {first_loss[name]:.5f} -> {run.loss(*held_out).item():.5f}, "
            f"{median(run.seconds) * 1e3:.1f} ms a step"
        )
    speed = median(old / new for old, new in zip(stock.seconds, ours.seconds, strict=True))
    print(f"A whole training step runs at {speed:.2f} times stock's speed.")


if __name__ == "__main__":
    main()
