"""Chooses a cut for each dim of the Gather kernels, by an estimate of their cycles."""

from collections.abc import Sequence
from functools import partial
from math import inf, lcm, prod
from typing import NamedTuple

from ...._geometry.checks import ceil_div
from ..common.boxes import Footprint, Span, footprint, scalar_cycles
from ..common.chips import BLOCK_BYTES, Chip
from ..common.estimate import Pipe, launch_cycles
from ..common.rates import dma_cost
from .cuts import Cut
from .structs import FOLD_LANES, FOLD_SCRATCH_BYTES

# Vector instructions that building the table takes, as table.h is written.
_TABLE_STEPS_A_DIGIT = 5
_TABLE_STEPS_A_PASS = 25  # on each axis
_PIECE_CYCLES = 60  # of the scalar pipe, for each Gather


class TensorAxis(NamedTuple):
    """One axis of a tensor: the span named `role` of the cut of `dim`."""

    dim: int
    role: str


class GatherCall(NamedTuple):
    """Everything but the cuts. Dims are the spatial ones, then batch and channels."""

    fold: bool
    mean: bool
    itemsize: int
    source: tuple[TensorAxis, ...]  # in memory order
    target: tuple[TensorAxis, ...]
    source_elems: int
    target_elems: int
    chip: Chip

    @property
    def block_elems(self) -> int:
        return BLOCK_BYTES // self.itemsize

    def tiles_and_steps(self, cuts: Sequence[Cut]) -> tuple[int, int]:
        steps = prod(cut.counts[2] for cut in cuts) if self.fold else 1
        return prod(prod(cut.counts) for cut in cuts) // steps, steps


def spans(sides: Sequence[TensorAxis], cuts: Sequence[Cut]) -> list[Span]:
    return [getattr(cuts[dim], role) for dim, role in sides]


def _ub_bytes(call: GatherCall, cuts: Sequence[Cut], source_elems: int, target_elems: int) -> int:
    """The buffers that the kernels set up."""
    source_bytes = source_elems * call.itemsize + BLOCK_BYTES
    table_bytes = 4 * target_elems * prod(cut.passes for cut in cuts)
    total = FOLD_SCRATCH_BYTES + 2 * source_bytes + table_bytes + 2 * target_elems * call.itemsize
    if call.fold and call.itemsize == 2:
        total += 4 * target_elems  # float32 sums
    if call.itemsize == 1:
        total += 2 * source_bytes  # widened for Gather
    if call.mean:
        total += 4 * (target_elems if call.fold else source_elems)
        total += sum(4 * cut.pixels.extent + BLOCK_BYTES for cut in cuts[:-2])
    return total


def _keeps_tap_order(cuts: Sequence[Cut]) -> bool:
    """Steps run outside passes, so no axis may have passes while one inside it has steps."""
    passes = 1
    for cut in cuts:
        if passes > 1 and cut.counts[2] > 1:
            return False
        passes *= cut.passes
    return True


def _dma_cost(call: GatherCall, box: Footprint, stores: bool) -> tuple[float, float]:
    rows, length_bytes = box.bursts // box.instructions, box.burst_elems * call.itemsize
    cycles, gm_bytes = dma_cost(call.chip.rates, stores, rows, length_bytes, False, length_bytes)
    return cycles * box.instructions, gm_bytes * box.instructions


def footprints(
    call: GatherCall, cuts: Sequence[Cut], budget_bytes: float
) -> tuple[Footprint, Footprint] | None:
    """Those of the source and the target, or None if the kernels cannot run these cuts."""
    if call.fold and not _keeps_tap_order(cuts):
        return None
    source = footprint(spans(call.source, cuts), call.block_elems)
    target = footprint(spans(call.target, cuts), call.block_elems)
    fits = _ub_bytes(call, cuts, source.ub_elems, target.ub_elems) <= budget_bytes
    return (source, target) if fits else None


def _seed_elems(call: GatherCall, cuts: Sequence[Cut], elems: int) -> int:
    """About how many of a table's entries are computed. The rest are copies of those."""
    for (dim, _), span in zip(call.target, spans(call.target, cuts), strict=True):
        if span.extent > 1:
            cut, seed = cuts[dim], elems // span.extent
            if dim < len(cuts) - 2:
                reached = (cut.taps if cut.by_windows else cut.windows) if call.fold else cut.pixels
                seed = seed * cut.window_step**call.fold if any(reached.moves) else elems
            return min(lcm(seed, BLOCK_BYTES // 4), elems)
    return elems


def estimate(call: GatherCall, budget_bytes: float, cuts: Sequence[Cut]) -> float:
    """Infinite for cuts that do not fit."""
    boxes = footprints(call, cuts, budget_bytes)
    if boxes is None:
        return inf
    rates, (source, target) = call.chip.rates, boxes
    tiles, steps = call.tiles_and_steps(cuts)
    loads = steps / prod([cut.skips for cut in cuts])
    passes, elems = prod([cut.passes for cut in cuts]), target.ub_elems
    each = rates.gather_cycles_a_word if call.itemsize == 4 else rates.gather_cycles_a_half
    if call.fold:
        each += (rates.add.each + rates.cast.each * (call.itemsize < 4)) / 64
    pieces = ceil_div(elems, 4 * FOLD_LANES)
    chunks = pieces * (rates.gather_fixed + 2 * rates.add.fixed * call.fold)
    step = passes * (elems * each + chunks) + rates.fill.fixed
    seed_elems = _seed_elems(call, cuts, elems)
    instructions = _TABLE_STEPS_A_DIGIT * len(call.target) + _TABLE_STEPS_A_PASS * sum(
        [cut.passes for cut in cuts[:-2]]
    )
    table = instructions * (ceil_div(seed_elems, FOLD_LANES) * rates.add.fixed + seed_elems / 64)
    (load, load_bytes), (store, store_bytes) = (
        _dma_cost(call, source, False),
        _dma_cost(call, target, True),
    )
    turns = ceil_div(tiles, call.chip.vector_cores)
    scalar = loads * (scalar_cycles(source.instructions) + passes * pieces * _PIECE_CYCLES)
    scalar += (steps - loads) * scalar_cycles(0) + scalar_cycles(target.instructions)
    work = table + turns * max(loads * step, scalar)
    pipes = Pipe(load, turns * loads * load), Pipe(table + step, work), Pipe(store, turns * store)
    return launch_cycles(tiles * (loads * load_bytes + store_bytes), *pipes, rates)


def _improve(
    call: GatherCall, options: Sequence[Sequence[Cut]], shares: Sequence[float]
) -> list[Cut]:
    """From single elements, take the best cut of one dim at a time, within each share of UB."""
    rank = len(options) - 2
    cuts = [choices[0] for choices in options]
    for share in shares:
        budget_bytes = FOLD_SCRATCH_BYTES + (call.chip.ub_bytes - FOLD_SCRATCH_BYTES) * share
        for dim in (*reversed(range(rank)), rank + 1, rank):
            trials = ([*cuts[:dim], cut, *cuts[dim + 1 :]] for cut in options[dim])
            cuts = min(trials, key=partial(estimate, call, budget_bytes))
    return cuts


def choose(call: GatherCall, options: Sequence[Sequence[Cut]]) -> list[Cut]:
    """One of each dim's options. Its first must be a single element."""
    # All of UB at once favours the last dim. A budget that grows lets the others grow with it.
    found = [_improve(call, options, shares) for shares in ((1, 1), (1 / 16, 1 / 4, 1, 1))]
    return min(found, key=partial(estimate, call, call.chip.ub_bytes))
