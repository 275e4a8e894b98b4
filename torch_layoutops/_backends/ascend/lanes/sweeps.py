"""Chooses the instructions of a sweep: which axis gives their blocks, and which their repeats."""

from collections.abc import Sequence
from functools import lru_cache
from math import inf, prod
from typing import NamedTuple

from ...._geometry.checks import ceil_div
from ..common.rates import Rates, bank_queue
from .structs import LanesAxis, LanesSweep

_REPEAT_BLOCKS = 8
_MOST_STRIDE = {True: 255, False: 4095}  # that the fields of an add, and of a copy, hold


class Axis(NamedTuple):
    """As a LanesAxis."""

    pixels: int
    windows: int
    period_blocks: int
    window_blocks: int
    kernel: int = 1
    taps: int = 1
    dilation: int = 1
    stride: int = 1
    before: int = 0
    phase_blocks: int = 0
    tap_blocks: int = 0


class Sweep(NamedTuple):
    when: int
    adds: bool
    to_pixels: bool
    pixels_at: int
    windows_at: int
    axes: Sequence[Axis]

    def choice(self, rates: Rates) -> tuple[float, int, int, int]:
        lines = tuple(
            [
                (min(a.windows, ceil_div(a.pixels, a.stride)), a.period_blocks, a.window_blocks)
                for a in self.axes
            ]
        )
        return _choose(lines, self.adds, rates)

    def cycles(self, rates: Rates) -> float:
        return self.choice(rates)[0] * prod([axis.taps for axis in self.axes])

    def struct(self, rates: Rates) -> LanesSweep:
        _, block_axis, repeat_axis, width = self.choice(rates)
        return LanesSweep(
            *(self.when, self.adds, self.to_pixels, self.pixels_at, self.windows_at),
            *(block_axis, repeat_axis, width, len(self.axes)),
            tuple(LanesAxis(*axis) for axis in self.axes),
        )


@lru_cache(maxsize=1024)
def _choose(
    lines: tuple[tuple[int, int, int], ...], adds: bool, rates: Rates
) -> tuple[float, int, int, int]:
    """The cycles of one tap, and how. A line is its count and its two steps."""
    (fixed, each), most = rates.strided_add if adds else rates.copy, _MOST_STRIDE[adds]
    total = prod([count for count, _, _ in lines])
    usable = [i for i, (count, *steps) in enumerate(lines) if count > 1 and max(steps) <= most]
    best = (fixed + each if total == 1 else inf, 0, 0, 1)
    for along in usable:
        count, pixel_step, window_step = lines[along]
        for across in usable:
            # A repeat along the same axis strides over all its blocks.
            widest = (
                min(_REPEAT_BLOCKS, most // max(pixel_step, window_step, 1))
                if across == along
                else _REPEAT_BLOCKS
            )
            pieces = ceil_div(count, widest)
            width = ceil_div(count, pieces)
            queues = bank_queue(width, pixel_step), bank_queue(width, window_step)
            # An add reads both, and their blocks meet in some bank group more often than not.
            repeat = max(each, sum(queues) if adds and width > 4 else max(queues))
            if across == along:
                cycles = (fixed * (1 + (count % width > 0)) + pieces * repeat) * total / count
            else:
                repeats = lines[across][0]
                cycles = pieces * (fixed + repeats * repeat) * total / (count * repeats)
            best = min(best, (cycles, along, across, width))
    return best
