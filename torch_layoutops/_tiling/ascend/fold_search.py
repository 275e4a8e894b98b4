"""Chooses a cut for each dim of col2im or im2col, by a rough count of one core's cycles.

The constants are estimates from the chips' nominal rates, not measurements. They only rank plans.
"""

from collections.abc import Sequence
from functools import partial
from math import inf, prod
from typing import NamedTuple

from .chips import BLOCK_BYTES, Chip
from .fold_boxes import Footprint, Span, div_up, footprint
from .fold_cuts import Cut
from .fold_structs import FOLD_LANES, FOLD_SCRATCH_BYTES

_GM_BYTES_PER_CYCLE = 20  # one core's share
_BURST_CYCLES = 3  # a burst ends in a partly used line
_DMA_CYCLES = 150
_STEP_CYCLES = 500
_SKIP_CYCLES = 50
_GATHER_ELEMS_PER_CYCLE = 16
_TABLE_ELEMS_PER_CYCLE = 4
_VECTOR_OP_CYCLES = 20

# The estimates are rough, but bytes read twice and cores left idle are certain losses. Beyond these
# ratios to the ideal, they count against a plan several times over.
_TRAFFIC_SLACK = 1.05
_IMBALANCE_SLACK = 1.15
_EXCESS_WEIGHT = 8
_CORE_BYTES = 32 * 1024  # less work than this does not call for another core


class Side(NamedTuple):
    """One axis of a tensor: the span named `role` of the cut of `dim`."""

    dim: int
    role: str


class Job(NamedTuple):
    """Everything but the cuts. Dims are the spatial ones, then batch and channels."""

    fold: bool
    mean: bool
    itemsize: int
    source: tuple[Side, ...]  # in memory order
    target: tuple[Side, ...]
    source_elems: int
    target_elems: int
    chip: Chip

    @property
    def block_elems(self) -> int:
        return BLOCK_BYTES // self.itemsize

    def tiles_and_steps(self, cuts: Sequence[Cut]) -> tuple[int, int]:
        steps = prod(cut.counts[2] for cut in cuts) if self.fold else 1
        return prod(prod(cut.counts) for cut in cuts) // steps, steps


def spans(sides: Sequence[Side], cuts: Sequence[Cut]) -> list[Span]:
    return [getattr(cuts[dim], role) for dim, role in sides]


def _ub_bytes(job: Job, cuts: Sequence[Cut], source_elems: int, target_elems: int) -> int:
    """The buffers that the kernels set up."""
    source_bytes = source_elems * job.itemsize + BLOCK_BYTES
    table_bytes = 4 * target_elems * prod(cut.passes for cut in cuts)
    total = FOLD_SCRATCH_BYTES + 2 * source_bytes + table_bytes + 2 * target_elems * job.itemsize
    if job.fold and job.itemsize == 2:
        total += 4 * target_elems  # float32 sums
    if job.itemsize == 1:
        total += 2 * source_bytes  # widened for Gather
    if job.mean:
        total += 4 * (target_elems if job.fold else source_elems)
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


def _dma_cycles(box: Footprint, itemsize: int) -> float:
    burst_cycles = box.burst_elems * itemsize / _GM_BYTES_PER_CYCLE + _BURST_CYCLES
    return box.bursts * burst_cycles + box.instructions * _DMA_CYCLES


def footprints(
    job: Job, cuts: Sequence[Cut], budget_bytes: float
) -> tuple[Footprint, Footprint] | None:
    """Those of the source and the target, or None if the kernels cannot run these cuts."""
    if job.fold and not _keeps_tap_order(cuts):
        return None
    source = footprint(spans(job.source, cuts), job.block_elems)
    target = footprint(spans(job.target, cuts), job.block_elems)
    fits = _ub_bytes(job, cuts, source.ub_elems, target.ub_elems) <= budget_bytes
    return (source, target) if fits else None


def _excess(job: Job, cuts: Sequence[Cut], tiles: int) -> float:
    """How far the traffic and the busiest core's share go beyond their slack, from 0 to 1."""
    elems = job.source_elems + job.target_elems
    traffic = (job.source_elems * prod(cut.reads for cut in cuts) + job.target_elems) / elems
    # A core whose tiles go through whole planes has its share of the smaller ones.
    rounds = div_up(tiles, job.chip.vector_cores)
    plane_tiles = tiles / prod(prod(cut.counts) for cut in cuts[-2:])
    busiest = rounds + (prod(cut.peak for cut in cuts) - 1) * min(rounds, plane_tiles / 2)
    cores = min(job.chip.vector_cores, div_up(elems * job.itemsize, _CORE_BYTES))
    imbalance = busiest * cores / tiles
    return min(max(traffic - _TRAFFIC_SLACK, 0) + max(imbalance - _IMBALANCE_SLACK, 0), 1)


def _cycles(job: Job, budget_bytes: float, cuts: Sequence[Cut]) -> float:
    boxes = footprints(job, cuts, budget_bytes)
    if boxes is None:
        return inf
    source, target = boxes
    tiles, steps = job.tiles_and_steps(cuts)
    passes = prod(cut.passes for cut in cuts)
    pass_cycles = target.ub_elems / _GATHER_ELEMS_PER_CYCLE + _VECTOR_OP_CYCLES
    step_cycles = _STEP_CYCLES + _dma_cycles(source, job.itemsize) + passes * pass_cycles
    tile_cycles = steps * (_SKIP_CYCLES + step_cycles / prod(cut.skips for cut in cuts))
    tile_cycles += _dma_cycles(target, job.itemsize)
    table_cycles = passes * max(target.ub_elems, FOLD_LANES) / _TABLE_ELEMS_PER_CYCLE
    rounds = div_up(tiles, job.chip.vector_cores)
    return (table_cycles + rounds * tile_cycles) * (1 + _EXCESS_WEIGHT * _excess(job, cuts, tiles))


def _improve(job: Job, options: Sequence[Sequence[Cut]], shares: Sequence[float]) -> list[Cut]:
    """From single elements, take the best cut of one dim at a time, within each share of UB."""
    rank = len(options) - 2
    cuts = [choices[0] for choices in options]
    for share in shares:
        budget_bytes = FOLD_SCRATCH_BYTES + (job.chip.ub_bytes - FOLD_SCRATCH_BYTES) * share
        for dim in (*reversed(range(rank)), rank + 1, rank):
            trials = ([*cuts[:dim], cut, *cuts[dim + 1 :]] for cut in options[dim])
            cuts = min(trials, key=partial(_cycles, job, budget_bytes))
    return cuts


def choose(job: Job, options: Sequence[Sequence[Cut]]) -> list[Cut]:
    """One of each dim's options. Its first must be a single element."""
    # All of UB at once favours the last dim. A budget that grows lets the others grow with it.
    found = [_improve(job, options, shares) for shares in ((1, 1), (1 / 16, 1 / 4, 1, 1))]
    return min(found, key=partial(_cycles, job, job.chip.ub_bytes))
