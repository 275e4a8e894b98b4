"""Times whole training steps of three blocks on the CPU: stock torch against the drop-in.

Both sides run the same model, written in stock calls. Ours adds `lo.patch()` or `lo.convert()`.
A step is forward, loss, backward and an SGD update, in float32. Prints a Markdown table.
"""

import argparse
import copy
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import torch
from blocks import FusionFeedForward, OutlookAttention
from timing import interleaved
from torch import Tensor, nn

import torch_layoutops as lo


class PeriodicBlock(nn.Module):
    """A 3-D U-Net's residual block, on a box that wraps in every direction."""

    def __init__(self, channels: int = 16) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for _ in range(2):
            conv = nn.Conv3d(channels, channels, 3, padding=1, padding_mode="circular")
            self.layers.extend([nn.GroupNorm(4, channels), nn.SiLU(), conv])

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


class Row(NamedTuple):
    name: str
    make: Callable[[], nn.Module]
    shape: tuple[int, ...]
    swap: str


ROWS = [
    Row("Outlook attention", OutlookAttention, (8, 28, 28, 192), "patch"),
    Row("FuseFormer feed-forward", FusionFeedForward, (5, 720, 512), "convert"),
    Row("Periodic 3-D U-Net block", PeriodicBlock, (1, 16, 48, 48, 48), "convert"),
]


def stepper(model: nn.Module, x: Tensor, patched: bool) -> Callable[[], Tensor]:
    """A training step, which returns the input's gradient, as a block inside a network must."""
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def step() -> Tensor:
        leaf = x.detach().requires_grad_()
        optimizer.zero_grad()
        with lo.patch() if patched else nullcontext():
            model(leaf).square().mean().backward()
        optimizer.step()
        assert leaf.grad is not None
        return leaf.grad

    return step


def measure(row: Row, rounds: int) -> dict[str, float]:
    torch.manual_seed(0)
    stock, x = row.make(), torch.randn(row.shape)
    ours = lo.convert(copy.deepcopy(stock)) if row.swap == "convert" else copy.deepcopy(stock)
    steps = {"stock": stepper(stock, x, False), "ours": stepper(ours, x, row.swap == "patch")}
    # The loss is a mean, which would shrink any error below the tolerance.
    torch.testing.assert_close(*(step() * x.numel() for step in steps.values()))
    return interleaved(steps, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns that each side gets")
    rounds = parser.parse_args().rounds
    backend = lo.backend_for(torch.empty(0))
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {backend} back end\n")
    print("| Block | Input | Swap | Stock, ms | Ours, ms | Speed-up |")
    print("|---|---|---|--:|--:|--:|")
    for row in ROWS:
        stock, ours = measure(row, rounds).values()
        cells = [row.name, "x".join(map(str, row.shape)), f"`{row.swap}()`"]
        cells += [f"{stock * 1e3:.0f}", f"{ours * 1e3:.0f}", f"{stock / ours:.2f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
