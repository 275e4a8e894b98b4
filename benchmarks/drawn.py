"""Draws calls of every op that patch() takes, and finds those on which it is slower than stock.

python benchmarks/drawn.py [--calls 2000] [--seed 0] [--kinds REGEX] [--threads N]
"""

import argparse
import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from math import exp, log, prod
from random import Random
from statistics import geometric_mean, median
from time import perf_counter
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_layoutops as lo
from torch_layoutops._backends.cpu import tuning
from torch_layoutops._ops.launches import CACHE

ALLOWANCE_SECONDS = 20e-6  # for entering Python
EARLY_CALLS, WARM_CALLS = 5, 10
MIB = 1 << 20


class Drawn(NamedTuple):
    function: Callable[..., Tensor]
    shape: tuple[int, ...]
    args: tuple[Any, ...]


def spread(rng: Random, least: float, most: float) -> int:
    """Each order of magnitude is as likely as the next."""
    return round(exp(rng.uniform(log(least), log(max(most, least)))))


def factors(rng: Random, cells: int, count: int) -> list[int]:
    """So many sizes, whose product is about `cells`."""
    weights = [rng.random() + 0.05 for _ in range(count)]
    return [max(round(cells ** (weight / sum(weights))), 1) for weight in weights]


def image(rng: Random, cells: int, rank: int) -> tuple[int, ...]:
    batch = rng.choice([1, 1, 2, 4, 8, 32])
    return batch, *factors(rng, cells // batch, 1 + rank)


def pad(mode: str, rng: Random, cells: int) -> Drawn:
    shape = image(rng, cells // 2, rng.randint(1, 3))
    reach, even = rng.choice([1, 1, 2, 3, 8, 40, 1000]), rng.random() < 0.7
    sides = []
    for size in shape[:1:-1]:
        side = min(reach, size - 1)
        sides += [side, side] if even else [rng.randint(0, side), rng.randint(0, side)]
    return Drawn(F.pad, shape, (sides, mode))


def slide(rng: Random, most: int) -> tuple[int, int, int, int]:
    """A kernel, a dilation, a padding and a stride."""
    kernel = spread(rng, 1, most)
    stride = rng.choice([1, 2, kernel, kernel // 2, kernel // 4, rng.randint(1, kernel)]) or 1
    return kernel, rng.choice([1, 1, 1, 1, 2, 3]), rng.choice([0, kernel // 2]), stride


def windows(folds: bool, rng: Random, cells: int) -> Drawn:
    is_signal = rng.random() < 0.35
    last = slide(rng, 400_000 if is_signal else rng.choice([8, 64, 512]))
    axes = [(1, 1, 0, 1) if is_signal else last if rng.random() < 0.7 else slide(rng, 16), last]
    taps = axes[0][0] * axes[1][0]
    batch, channels, *counts = image(rng, max(cells * 2 // 3 // taps, 32), 2 - is_signal)
    counts = [1] * is_signal + counts
    size = [
        max((n - 1) * stride + (kernel - 1) * dilation + 1 - 2 * side + rng.randrange(stride), 1)
        for n, (kernel, dilation, side, stride) in zip(counts, axes, strict=True)
    ]
    window = tuple(zip(*axes, strict=True))
    if not folds:
        return Drawn(F.unfold, (batch, channels, *size), window)
    columns = F.unfold(torch.empty(batch, channels, *size, device="meta"), *window)
    return Drawn(F.fold, tuple(columns.shape), (size, *window))


def frames(rng: Random, cells: int) -> Drawn:
    size, _, _, step = slide(rng, rng.choice([16, 400_000]))
    shape = factors(rng, max(cells * 2 // 3 // size, 1), rng.randint(1, 4))
    dim = rng.choice([len(shape) - 1, rng.randrange(len(shape))])
    shape[dim] = (shape[dim] - 1) * step + size + rng.choice([0, rng.randrange(step)])
    return Drawn(Tensor.unfold, tuple(shape), (dim, size, step))


def shuffle(undoes: bool, rng: Random, cells: int) -> Drawn:
    factor = rng.choice([2, 2, 3, 4, 8, 16])
    n, c, h, w = image(rng, cells // 2 // factor**2, 2)
    if undoes:
        return Drawn(F.pixel_unshuffle, (n, c, h * factor, w * factor), (factor,))
    return Drawn(F.pixel_shuffle, (n, c * factor**2, h, w), (factor,))


KINDS: dict[str, Callable[[Random, int], Drawn]] = {
    "fold": partial(windows, True),
    "unfold": partial(windows, False),
    **{mode: partial(pad, mode) for mode in ("circular", "reflect", "replicate")},
    "Tensor.unfold": frames,
    "pixel_shuffle": partial(shuffle, False),
    "pixel_unshuffle": partial(shuffle, True),
}


class Case(NamedTuple):
    kind: str
    call: Drawn
    dtype: torch.dtype
    channels_last: bool
    backward: bool
    traffic_bytes: int

    def __str__(self) -> str:
        (_, shape, args), size = self.call, self.traffic_bytes / MIB
        notes = " channels_last" * self.channels_last + " backward" * self.backward
        return f"{size:.1f} MiB {self.kind} {shape} {args} {self.dtype}{notes}"

    def _filled(self, shape: tuple[int, ...]) -> Tensor:
        if self.channels_last and len(shape) > 2:
            return torch.ones(shape[0], *shape[2:], shape[1], dtype=self.dtype).movedim(-1, 1)
        return torch.ones(shape, dtype=self.dtype)

    def runner(self) -> Callable[[], Callable[[], object]]:
        """It makes the call to be timed. A backward pass needs its forward pass first."""
        function, shape, args = self.call
        x = self._filled(shape).requires_grad_(self.backward)
        if not self.backward:
            return lambda: partial(function, x, *args)
        grad = self._filled(function(x.to("meta"), *args).shape)
        return lambda: partial(torch.autograd.grad, function(x, *args), x, grad, True)


def draw(rng: Random, kinds: list[str]) -> Case:
    kind, dtype = rng.choice(kinds), rng.choice([torch.float32, torch.bfloat16])
    while True:
        call = KINDS[kind](rng, spread(rng, MIB / 2, 32 * MIB) // dtype.itemsize)
        out = call.function(torch.empty(call.shape, device="meta"), *call.args)
        traffic_bytes = (prod(call.shape) + out.numel()) * dtype.itemsize
        if MIB / 2 <= traffic_bytes <= 32 * MIB:
            backward = kind == "Tensor.unfold" or rng.random() < 0.4
            return Case(kind, call, dtype, rng.random() < 0.35, backward, traffic_bytes)


def _times(call: Callable[[], object], count: int) -> list[float]:
    ends = [perf_counter()]
    for _ in range(count):
        call()
        ends.append(perf_counter())
    return [end - start for start, end in pairwise(ends)]


def measure(case: Case, rounds: int) -> dict[str, float]:
    """Ours over stock's: the median of a shape's first calls, and that once it is tuned."""
    make, seconds = case.runner(), defaultdict(list)
    earning = tuning.EARNING_BYTES // max(case.traffic_bytes, tuning.LEAST_CALL_BYTES) + 1
    for turn in range(rounds):
        # Where the allocator puts a result can double a call's time, so each round moves the heap.
        ballast = torch.empty(turn * case.traffic_bytes // 3, dtype=torch.uint8)
        _times(call := make(), WARM_CALLS)
        seconds["stock"].append(median(_times(call, EARLY_CALLS)))
        with lo.patch():
            _times(call := make(), max(earning + 1, WARM_CALLS))
            seconds["settled"].append(median(_times(call, EARLY_CALLS)))
            CACHE.clear()  # so the shape is new, and the memory as warm as it was for stock
            seconds["early"].append(median(_times(call, EARLY_CALLS)))
        del call, ballast
    stock = median(seconds.pop("stock"))
    return {when: (median(each) - ALLOWANCE_SECONDS) / stock for when, each in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kinds", default="", help="only the kinds that match this regex")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    rng, kinds = Random(options.seed), [*filter(re.compile(options.kinds).search, KINDS)]
    found = defaultdict(list)
    for _ in range(options.calls):
        case = draw(rng, kinds)
        for rounds in (1, 3, 21):  # look more closely wherever noise could decide
            if max((ratios := measure(case, rounds)).values()) < 1.05:
                break
        if max(ratios.values()) > 1.1:
            print("{early:.2f} / {settled:.2f}".format(**ratios), case, flush=True)
        for kind in (case.kind + ", backward" * case.backward, "all"):
            found[kind].append(ratios)
    print("\nOurs over stock's, early / settled.\n")
    print("| op | calls | mean | worst | above 1.1 | above 1.5 |\n|---|--:|--:|--:|--:|--:|")
    for kind in sorted(found, key=lambda kind: (kind == "all", kind)):
        both = [[max(each[when], 1e-3) for each in found[kind]] for when in ("early", "settled")]
        cells = [[f"{figure(ratios):.2f}" for ratios in both] for figure in (geometric_mean, max)]
        cells += [[str(sum(r > bar for r in ratios)) for ratios in both] for bar in (1.1, 1.5)]
        print(f"| {kind} | {len(found[kind])} |", " | ".join(map(" / ".join, cells)), "|")


if __name__ == "__main__":
    main()
