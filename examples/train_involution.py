"""Learn to remove noise with a small involution network, by F.unfold and by lo.aggregate.

Both runs start from the same weights and see the same batches, so their losses should agree and
only their step times differ.
"""

import argparse
from collections.abc import Callable

import torch
import torch.nn.functional as F
from side_by_side import BATCH, train
from torch import Tensor, nn

import torch_layoutops as lo

CHANNELS, GROUPS, KERNEL = 32, 2, 7


def by_columns(x: Tensor, weights: Tensor, kernel_size: int, padding: int) -> Tensor:
    """What `lo.aggregate` computes. The columns are 49 copies of the image."""
    n, groups, *rest = weights.shape
    columns = F.unfold(x, kernel_size, padding=padding).view(n, groups, -1, *rest)
    return (columns * weights.unsqueeze(2)).sum(3).flatten(1, 2)


class Denoiser(nn.Module):
    """Each pixel chooses how much to take from each of its neighbours."""

    def __init__(self, aggregate: Callable[..., Tensor]) -> None:
        super().__init__()
        self.aggregate = aggregate
        self.lift = nn.Conv2d(1, CHANNELS, 3, padding=1)
        self.weights = nn.Conv2d(CHANNELS, GROUPS * KERNEL**2, 1)
        self.project = nn.Conv2d(CHANNELS, 1, 1)

    def forward(self, noisy: Tensor) -> Tensor:
        x = self.lift(noisy)
        weights = self.weights(x.relu()).unflatten(1, (GROUPS, -1)).softmax(2)
        return self.project(self.aggregate(x, weights, KERNEL, padding=KERNEL // 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--size", type=int, default=32, help="pixels along each side")
    options = parser.parse_args()
    if options.steps < 1 or options.size < 1:
        parser.error("expected at least 1 step and a size of at least 1")
    torch.manual_seed(0)
    clean = F.interpolate(
        torch.randn(32 * BATCH, 1, 4, 4), options.size
    )  # patches with sharp edges
    noisy = clean + torch.randn_like(clean) / 2
    models = {
        "F.unfold": lambda: Denoiser(by_columns),
        "lo.aggregate": lambda: Denoiser(lo.aggregate),
    }
    train(models, noisy, clean, options.steps)


if __name__ == "__main__":
    main()
