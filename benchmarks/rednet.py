"""Times a whole RedNet-26 with lo.aggregate and with F.unfold, and measures its peak memory.

The model is that of Li et al., "Involution" (CVPR 2021), with random weights.

python benchmarks/rednet.py [--batch 4] [--no-compile]
"""

import argparse
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from compiled import keep_patches_cheap, patched
from products import compiled_apart
from timing import interleaved, peak_bytes
from torch import Tensor, nn

import torch_layoutops as lo

GROUP_CHANNELS, REDUCTION = 16, 4


def by_columns(x: Tensor, weights: Tensor, *window: int) -> Tensor:
    n, groups, *rest = weights.shape
    columns = F.unfold(x, *window).view(n, groups, -1, *rest)
    return (weights.unsqueeze(2) * columns).sum(3).flatten(1, 2)


def _normed(conv: nn.Module, channels: int) -> list[nn.Module]:
    return [conv, nn.BatchNorm2d(channels), nn.ReLU()]


class Involution(nn.Module):
    """Each pixel makes the weights of its own window, and a group of channels shares them."""

    def __init__(
        self, aggregate: Callable[..., Tensor], channels: int, kernel: int, stride: int = 1
    ) -> None:
        super().__init__()
        self.aggregate, self.taps, self.window = (
            aggregate,
            kernel**2,
            (kernel, 1, kernel // 2, stride),
        )
        narrow = channels // REDUCTION
        self.weights = nn.Sequential(
            nn.AvgPool2d(stride) if stride > 1 else nn.Identity(),
            *_normed(nn.Conv2d(channels, narrow, 1, bias=False), narrow),
            nn.Conv2d(narrow, channels // GROUP_CHANNELS * self.taps, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.aggregate(x, self.weights(x).unflatten(1, (-1, self.taps)), *self.window)


class Bottleneck(nn.Module):
    def __init__(
        self, aggregate: Callable[..., Tensor], given: int, width: int, stride: int
    ) -> None:
        super().__init__()
        out = 4 * width
        self.branch = nn.Sequential(
            *_normed(nn.Conv2d(given, width, 1, bias=False), width),
            *_normed(Involution(aggregate, width, 7, stride), width),
            *_normed(nn.Conv2d(width, out, 1, bias=False), out)[:2],
        )
        projection = _normed(nn.Conv2d(given, out, 1, stride, bias=False), out)[:2]
        self.shortcut = nn.Sequential(*projection * (given != out))

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch(x) + self.shortcut(x)).relu()


def rednet_26(aggregate: Callable[..., Tensor]) -> nn.Module:
    torch.manual_seed(0)
    layers = [
        *_normed(nn.Conv2d(3, 32, 3, 2, 1, bias=False), 32),
        *_normed(Involution(aggregate, 32, 3), 32),
        *_normed(nn.Conv2d(32, 64, 3, 1, 1, bias=False), 64),
        nn.MaxPool2d(3, 2, 1),
    ]
    given = 64
    for width, blocks in zip((64, 128, 256, 512), (1, 2, 4, 1), strict=True):
        for block in range(blocks):
            layers.append(
                Bottleneck(aggregate, given, width, 2 if block == 0 and width > 64 else 1)
            )
            given = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(given, 1000))


def stepper(
    model: nn.Module, forward: Callable[..., Tensor], images: Tensor
) -> Callable[[], Tensor]:
    """Inference, or in training mode the loss, its gradients and a step of SGD."""
    optimizer, labels = torch.optim.SGD(model.parameters(), 1e-6), torch.arange(len(images))

    def step() -> Tensor:
        with torch.set_grad_enabled(model.training):
            scores = forward(images)
        if model.training:
            F.cross_entropy(scores, labels).backward()
            optimizer.step()
            optimizer.zero_grad()
        return scores.detach()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--no-compile", action="store_true")
    options = parser.parse_args()
    keep_patches_cheap()
    ways = {"F.unfold": by_columns, "lo.aggregate": lo.aggregate}
    if not options.no_compile:
        ways |= {f"{name}, compiled": way for name, way in ways.items()}
        ways["F.unfold, compiled under patch()"] = by_columns
    images, columns = torch.randn(options.batch, 3, 224, 224), []
    for trains in (False, True):
        steps = {}
        for name, aggregate in ways.items():
            model = rednet_26(aggregate).train(trains)
            step = stepper(
                model, compiled_apart(model, name) if "compiled" in name else model, images
            )
            steps[name] = partial(patched, step) if "patch" in name else step
        expected, *others = (step() for step in steps.values())
        torch.testing.assert_close(others, [expected] * len(others), rtol=1e-2, atol=1e-2)
        seconds = interleaved(steps, 5)
        columns.append(
            {
                name: f"{seconds[name] * 1e3:.0f} | {peak_bytes(step) / 2**20:.0f}"
                for name, step in steps.items()
            }
        )
    print("| | inference, ms | MiB | training step, ms | MiB |\n|---|--:|--:|--:|--:|")
    for name in ways:
        print(f"| {name} | {columns[0][name]} | {columns[1][name]} |")


if __name__ == "__main__":
    main()
