"""Sweeps: small folds and unfolds whose elements are whole UB blocks, and their instructions."""

from collections.abc import Sequence
from functools import lru_cache
from math import inf, prod
from typing import NamedTuple

from ...._geometry.checks import ceil_div
from ..common.rates import Rates, bank_queue

# When a sweep runs: on each source box before its turn, in each round, or before the turn back.
ON_ROWS, EACH_ROUND, LAST = range(3)
_REPEAT_BLOCKS = 8
_MOST_STRIDE = {True: 255, False: 4095}  # that the fields of an add, and of a copy, hold
_SCALAR_CYCLES = 20  # of each instruction


class Axis(NamedTuple):
    """pixel + before = tap * dilation + window * stride, for pixels and windows that exist.

    A pixel lies at (pixel % stride) * phase_blocks + (pixel // stride) * period_blocks.
    """

    pixels: int
    windows: int
    period_blocks: int
    window_blocks: int
    kernel: int = 1
    taps: int = 1  # in one round
    dilation: int = 1
    stride: int = 1
    before: int = 0
    phase_blocks: int = 0
    tap_blocks: int = 0  # may be negative


class Choice(NamedTuple):
    """How one tap is moved."""

    weight: float  # by which choices are ranked
    cycles: float
    instructions: float
    block_axis: int  # an instruction takes up to `width` blocks along this axis,
    repeat_axis: int  # and repeats along this one, which may be the same
    width: int


class Sweep(NamedTuple):
    """For each tap in turn, copies or adds all its windows to their pixels, or the other way."""

    when: int
    adds: bool
    to_pixels: bool
    pixels_at: int
    windows_at: int
    axes: Sequence[Axis]

    def choice(self, rates: Rates) -> Choice:
        lines = [
            (min(a.windows, ceil_div(a.pixels, a.stride)), a.period_blocks, a.window_blocks)
            for a in self.axes
        ]
        return _choose(tuple(lines), self.adds, rates)

    def cycles(self, rates: Rates) -> tuple[float, float]:
        """Of the vector pipe and of the scalar one, in a round."""
        choice, taps = self.choice(rates), prod([axis.taps for axis in self.axes])
        return choice.cycles * taps, (choice.instructions * _SCALAR_CYCLES + 40) * taps + 40


@lru_cache(maxsize=1024)
def _choose(lines: tuple[tuple[int, int, int], ...], adds: bool, rates: Rates) -> Choice:
    """A line is its count and its two steps."""
    (fixed, each), most = rates.strided_add if adds else rates.copy, _MOST_STRIDE[adds]
    total = prod([count for count, _, _ in lines])
    usable = [i for i, (count, *steps) in enumerate(lines) if count > 1 and max(steps) <= most]
    best = Choice(inf, fixed + each if total == 1 else inf, 1, 0, 0, 1)
    for along in usable:
        count, pixel_step, window_step = lines[along]
        for across in usable:
            # A repeat along the same axis strides over all its blocks.
            room = most // max(pixel_step, window_step, 1) if across == along else _REPEAT_BLOCKS
            pieces = ceil_div(count, min(_REPEAT_BLOCKS, room))
            width = ceil_div(count, pieces)
            queues = bank_queue(width, pixel_step), bank_queue(width, window_step)
            # An add reads both, and their blocks meet in some bank group more often than not.
            repeat = max(each, sum(queues) if adds and width > 4 else max(queues))
            in_line = 1 + (count % width > 0) if across == along else pieces / lines[across][0]
            instructions = in_line * total / count
            cycles = fixed * instructions + repeat * pieces * total / count
            weight = cycles + instructions * _SCALAR_CYCLES / 2
            best = min(best, Choice(weight, cycles, instructions, along, across, width))
    return best
