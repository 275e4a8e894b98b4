"""Spells out a choice of cuts as the struct that the vector kernels take."""

from collections.abc import Sequence
from math import gcd, lcm, prod

from ...._geometry.windows import WindowAxis, canonical
from ..common.boxes import Pitches, box, pitches
from ..common.chips import BLOCK_BYTES
from ..common.structs import BOX_COUNTERS, BOX_DIMS, WINDOW_RANK, BoxStart
from .cuts import Cut
from .search import GatherCall, TensorAxis, spans
from .structs import FoldCover, FoldDigit, FoldDigits, FoldIndex, FoldLookup, FoldTiling


def plane_level(call: GatherCall) -> int:
    """The level of the odometer that counts batches and channels.

    Planes change slowest, so that every core gets its share of the smaller tiles at the edges. For
    a mean they change fastest, short of col2im's steps, so that a tile's divisors serve many.
    """
    if not call.mean:
        return 0
    return 1 if call.fold else 2


def _slots(call: GatherCall, rank: int) -> list[int]:
    """Each dim's place within a level of the odometer: planes first, or last for a mean."""
    return [*range(rank + 2)] if call.mean else [*range(2, rank + 2), 0, 1]


def tiling_for(call: GatherCall, axes: Sequence[WindowAxis], cuts: Sequence[Cut]) -> FoldTiling:
    rank = len(axes)
    source_spans, target_spans = spans(call.source, cuts), spans(call.target, cuts)
    source = dict(zip(call.source, pitches(source_spans, call.block_elems), strict=True))
    target = dict(zip(call.target, pitches(target_spans, call.block_elems), strict=True))
    tiles, steps = call.tiles_and_steps(cuts)
    slots = _slots(call, rank)
    counts = [1] * BOX_COUNTERS
    for slot, cut in zip(slots, cuts, strict=True):
        counts[slot::BOX_DIMS] = cut.counts
    digits = _table_digits(call, cuts, source, target)
    lookups = tuple(_lookup(call, dim, cuts[dim], source) for dim in range(rank))
    target_box = box(
        target_spans, [slots[side.dim] for side in call.target], call.block_elems, True
    )
    seed_elems, seed_shift_bytes = _seed(call, cuts, digits, lookups, target_box.ub_elems)
    return FoldTiling(
        tiles=tiles,
        steps=steps,
        counts=tuple(counts),
        source=box(
            source_spans, [slots[side.dim] for side in call.source], call.block_elems, False
        ),
        target=target_box,
        rank=rank,
        passes=prod(cut.passes for cut in cuts),
        digits=digits,
        lookups=lookups,
        seed_elems=seed_elems,
        seed_shift_bytes=seed_shift_bytes,
        mean=call.mean,
        cover_digits=_cover_digits(cuts, target if call.fold else source),
        covers=tuple(_cover(slots[dim], canonical(axes[dim]), cuts[dim]) for dim in range(rank)),
    )


def _digits(
    cuts: Sequence[Cut],
    layout: dict[TensorAxis, Pitches],
    uses: dict[TensorAxis, list[tuple[int, int]]],
) -> FoldDigits:
    """`uses` gives the (axis, weight) of each side's run number, then of the index in the run."""
    digits = [
        FoldDigit(pitch_elems, *use)
        for (side, pitch), span in zip(layout.items(), spans(list(layout), cuts), strict=True)
        for extent, pitch_elems, use in zip((span.runs, span.width), pitch, uses[side], strict=True)
        if extent > 1
    ]
    return FoldDigits(len(digits), tuple(digits))


def _chunked_and_reached(call: GatherCall, dim: int, cut: Cut) -> tuple[TensorAxis, TensorAxis]:
    if not call.fold:
        return TensorAxis(dim, "pixels"), TensorAxis(dim, "pixels")
    taps, windows = TensorAxis(dim, "taps"), TensorAxis(dim, "windows")
    return (windows, taps) if cut.by_windows else (taps, windows)


def _table_digits(
    call: GatherCall,
    cuts: Sequence[Cut],
    source: dict[TensorAxis, Pitches],
    target: dict[TensorAxis, Pitches],
) -> FoldDigits:
    uses = {}
    for side in target:
        cut = cuts[side.dim]
        if side.dim >= len(cuts) - 2:
            index = (WINDOW_RANK, source[side].index_elems * _gather_bytes(call))
        elif cut.comb and side.role != "windows":
            chunked, _ = _chunked_and_reached(call, side.dim, cut)
            index = (WINDOW_RANK, source[chunked].index_elems * _gather_bytes(call))
        else:
            weights = {"pixels": 1, "taps": cut.tap_step, "windows": cut.window_step}
            index = (side.dim, weights[side.role])
        uses[side] = [(side.dim, 1), index]
    return _digits(cuts, target, uses)


def _gather_bytes(call: GatherCall) -> int:
    """Atlas A2 and A3 cannot gather single bytes, so those are widened first."""
    return max(call.itemsize, 2)


def _lookup(call: GatherCall, dim: int, cut: Cut, source: dict[TensorAxis, Pitches]) -> FoldLookup:
    def index(side: TensorAxis, by_runs: bool) -> FoldIndex:
        span, pitch = getattr(cut, side.role), source[side]
        step = {"pixels": 1, "taps": cut.tap_step, "windows": cut.window_step}[side.role]
        if by_runs:
            return FoldIndex(step, span.runs, pitch.run_elems * _gather_bytes(call))
        return FoldIndex(step, span.width, pitch.index_elems * _gather_bytes(call))

    chunked, reached = _chunked_and_reached(call, dim, cut)
    return FoldLookup(
        cut.origin,
        cut.passes,
        cut.by_windows,
        index(chunked, cut.comb) if call.fold else FoldIndex(1, 1, 0),
        index(reached, cut.comb and not call.fold),
    )


def _seed(
    call: GatherCall,
    cuts: Sequence[Cut],
    digits: FoldDigits,
    lookups: Sequence[FoldLookup],
    box_elems: int,
) -> tuple[int, int]:
    """How much of the table must be computed, and what to add for each further copy of that."""
    if not digits.digits:
        return box_elems, 0
    outermost = digits.digits[0]
    elems, shift_bytes = outermost.ub_pitch_elems, outermost.weight
    if outermost.axis != WINDOW_RANK:
        cut = cuts[outermost.axis]
        _, reached = _chunked_and_reached(call, outermost.axis, cut)
        if not any(getattr(cut, reached.role).moves):
            return box_elems, 0  # the image's edges are in the table
        index = lookups[outermost.axis].reached
        elems, shift_bytes = elems * index.step, shift_bytes * index.pitch_bytes
    copies = lcm(elems, BLOCK_BYTES // 4) // elems  # each copy must start on a block
    return (elems * copies, shift_bytes * copies) if elems * copies < box_elems else (box_elems, 0)


def _cover_digits(cuts: Sequence[Cut], image: dict[TensorAxis, Pitches]) -> FoldDigits:
    """Each coordinate is a byte offset into its axis's line of float32 counts."""
    uses = {
        side: [(side.dim, 4 * cuts[side.dim].pixels.width), (side.dim, 4)]
        if side.dim < len(cuts) - 2
        else [(WINDOW_RANK, 0)] * 2
        for side in image
    }
    return _digits(cuts, image, uses)


def _cover(slot: int, axis: WindowAxis, cut: Cut) -> FoldCover:
    minor, major = sorted([(axis.dilation, axis.kernel), (axis.stride, axis.windows)])
    cycle = minor[0] // gcd(axis.dilation, axis.stride)
    span = cut.pixels
    start = BoxStart(span.origin, span.moves, slot)
    return FoldCover(
        start, axis.size, axis.before, *major, *minor, cycle, span.period, span.runs, span.width
    )
