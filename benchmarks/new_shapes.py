"""Times streams of calls in which no shape repeats, beside stock torch, on one thread.

python benchmarks/new_shapes.py [--streams REGEX]
"""

import argparse
import random
import re
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor
from workloads import Op, stock_transdata

import torch_layoutops as lo
from torch_layoutops._ops.launches import CACHE

CALLS = 100
Call = tuple[tuple[int, ...], Op, Op]  # the input's shape, ours and stock's
MAPS = list(product(range(25, 51), repeat=2))


def _fold(shape: tuple[int, ...], *window: object) -> Call:
    return shape, lambda x: lo.fold(x, *window), lambda x: F.fold(x, *window)


def _unfold(shape: tuple[int, ...], *window: object) -> Call:
    return shape, lambda x: lo.unfold(x, *window), lambda x: F.unfold(x, *window)


def _pad(shape: tuple[int, ...], *pad: int) -> Call:
    return shape, lambda x: lo.pad(x, pad, "circular"), lambda x: F.pad(x, pad, "circular")


def _strided_fold(size: tuple[int, int]) -> Call:
    windows = (size[0] + 1) // 2 * ((size[1] + 1) // 2)
    return _fold((1, 32 * 9, windows), size, 3, 1, 1, 2)


def _tokens(count: int) -> Call:
    formats = {"src": "ND", "dst": "FRACTAL_NZ"}
    return (count, 768), partial(lo.transdata, **formats), partial(stock_transdata, **formats)


STREAMS: dict[str, tuple[Callable[..., Call], list[object]]] = {
    "overlap-add": (
        lambda n: _fold((1, 1024, n), (1, 1024 + 256 * (n - 1)), (1, 1024), 1, 0, (1, 256)),
        [*range(100, 801)],
    ),
    "audio framing": (
        lambda n: _unfold((1, 1, 1, n), (1, 400), 1, 0, (1, 160)),
        [*range(16000, 160000, 7)],
    ),
    "1-D pad": (lambda n: _pad((8, 32, n), 1, 1), [*range(100, 1000)]),
    "small 1-D pad": (lambda n: _pad((1, 16, n), 2, 2), [*range(50, 500)]),
    "image pad": (
        lambda size: _pad((1, 3, *size), 3, 3, 3, 3),
        [*product(range(100, 400), repeat=2)],
    ),
    "feature map pad": (lambda size: _pad((1, 32, *size), 1, 1, 1, 1), [*MAPS]),
    "3x3 unfold": (lambda size: _unfold((1, 16, *size), 3, 1, 1), [*MAPS]),
    "strided fold": (_strided_fold, [*MAPS]),
    "tokens to NZ": (_tokens, [*range(16, 512)]),
}


def _seconds(op: Op, x: Tensor, grad: Tensor | None) -> float:
    x.mul_(1)  # as if the layer before had just written it
    leaf = x.detach().requires_grad_(grad is not None)
    start = time.perf_counter()
    out = op(leaf)
    if grad is not None:
        torch.autograd.grad(out, leaf, grad)
    return time.perf_counter() - start


def _rounds(name: str, backward: bool, rounds: int) -> Iterator[tuple[float, float]]:
    """Our seconds for a call, and stock's. They take turns to go first."""
    make, sizes = STREAMS[name]
    for seed in range(rounds):
        CACHE.clear()
        totals = [0.0, 0.0]
        for turn, size in enumerate(random.Random(seed).sample(sizes, CALLS)):
            shape, *ops = make(size)
            x = torch.ones(shape)
            grad = torch.ones_like(ops[1](x)) if backward else None
            for side in (turn % 2, 1 - turn % 2):
                totals[side] += _seconds(ops[side], x, grad)
        yield totals[0] / CALLS, totals[1] / CALLS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", default="", help="only those whose name matches this regex")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    names = [name for name in STREAMS if re.search(options.streams, name)]
    if not names:
        parser.error(f"no stream matches {options.streams!r}")
    torch.set_num_threads(1)
    print("| stream | stock, µs | ours / stock | with backward: stock, µs | ours / stock |")
    print("|---|--:|--:|--:|--:|")
    ratios = []
    for name in names:
        cells = [name]
        for backward in (False, True):
            rounds = list(_rounds(name, backward, options.rounds))
            ratios.append(statistics.median(ours / stock for ours, stock in rounds))
            cells += [f"{statistics.median(s for _, s in rounds) * 1e6:.0f}", f"{ratios[-1]:.2f}"]
        print("|", " | ".join(cells), "|", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}.")


if __name__ == "__main__":
    main()
