"""Boxes: the part of a dense tensor that a fold kernel holds in UB, and how it lies there."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from ...._geometry.checks import ceil_div
from .structs import BoxAxis, BoxLayout, BoxLoop, BoxStart


class Span(NamedTuple):
    """What a box holds of one axis: `runs` runs of `width` indices, `period` apart.

    The first index is (origin + moves . counters) / divisor. Indices outside the axis keep their
    place in UB, so every box of a plan has one layout. A counter that stays at 0 has no move.
    """

    size: int
    width: int
    origin: int = 0
    moves: tuple[int, ...] = (0, 0, 0)
    runs: int = 1
    period: int = 0
    divisor: int = 1
    apart: bool = False  # it ends a burst, even if it is whole
    staggered: bool = False  # its runs are an odd number of blocks apart in UB

    @property
    def whole(self) -> bool:
        return self[1:5] == (self.size, 0, (0, 0, 0), 1) and not self.apart

    @property
    def extent(self) -> int:
        return self.runs * self.width


class Footprint(NamedTuple):
    ub_elems: int
    burst_elems: int  # contiguous in GM
    bursts: int
    instructions: int


class Pitches(NamedTuple):
    """In UB, from one run to the next and from one index of a run to the next."""

    run_elems: int
    index_elems: int


def footprint(spans: Sequence[Span], block_elems: int) -> Footprint:
    """The size of a box and of its DMAs. `spans` are in memory order, outermost first."""
    extents = []
    inner = 1
    for span in reversed(spans):
        inner *= span.width
        if not span.whole:
            extents += [inner, span.runs]
            inner = 1
    burst_elems, *rows = *extents, inner
    bursts = prod(rows)
    pitch_elems = ceil_div(burst_elems, block_elems) * block_elems
    return Footprint(pitch_elems * bursts, burst_elems, bursts, bursts // max(rows, default=1))


def pitches(spans: Sequence[Span], block_elems: int) -> list[Pitches]:
    """A box is dense in UB, except that each burst starts on a block."""
    found = []
    pitch_elems = 1
    for span in reversed(spans):
        index_elems = pitch_elems
        pitch_elems *= span.width
        if not span.whole:
            pitch_elems = (ceil_div(pitch_elems, block_elems) | span.staggered) * block_elems
        found.append(Pitches(pitch_elems, index_elems))
        pitch_elems *= span.runs
    return found[::-1]


def box(spans: Sequence[Span], slots: Sequence[int], block_elems: int, target: bool) -> BoxLayout:
    """Describe a box to the kernel. `slots` says whose counters move each span."""
    axes: list[BoxAxis] = []
    loops = []
    inner = gm_pitch_elems = 1
    laid_out = pitches(spans, block_elems)
    for at, pitch in reversed(list(enumerate(laid_out))):
        span = spans[at]
        if span.whole and at > 0:
            inner *= span.size
            continue
        loops.append(BoxLoop(1, len(axes), span.width * inner, pitch.index_elems // inner))
        if span.runs > 1:
            loops.append(BoxLoop(span.period * inner, len(axes), span.runs, pitch.run_elems))
        # Only a target must stop at the period's end: what lies beyond is another tile's.
        ragged = target and span.period % span.width != 0
        axes.append(
            BoxAxis(
                start=BoxStart(span.origin, span.moves, slots[at]),
                divisor=span.divisor,
                size=span.size,
                reach=(span.runs - 1) * span.period + span.width,
                gm_pitch_elems=gm_pitch_elems,
                inner=inner,
                period=span.period if ragged else 0,
            )
        )
        gm_pitch_elems *= span.size * inner
        inner = 1
    burst, *others = loops
    # The rows of a DMA are the longest loop, which leaves the fewest instructions.
    rows = sorted((loop for loop in others if loop.extent > 1), key=lambda loop: loop.extent)
    ordered = (*(rows or [BoxLoop(0, 0, 1, 0)]), burst)
    ub_elems = ceil_div(laid_out[0].run_elems * spans[0].runs, block_elems) * block_elems
    return BoxLayout(ub_elems, len(axes), len(ordered), tuple(axes), ordered)


def scalar_cycles(dmas: float) -> float:
    """That a kernel takes to place a box and to move it in so many instructions."""
    return 300 + 160 * dmas
