"""How a tile's box lies in UB as rows, how it lies as lanes, and what moving it costs."""

from collections.abc import Sequence
from math import gcd, prod
from typing import NamedTuple

from ...._geometry.checks import ceil_div
from ...._geometry.nests import full, simplify
from ..common.boxes import Span
from ..common.chips import BLOCK_BYTES
from ..common.rates import Rates, bank_queue, dma_cost

_STAGGERED_FROM_BLOCKS = 8  # a shorter row would waste too much of UB on the shift
_TOLERATED_QUEUE = 4  # of a transpose's 16 blocks in one bank group; 2 costs nothing


class Holding(NamedTuple):
    """What a lane holds of one axis of a tensor."""

    dim: int
    size: int
    width: int
    step: int = 0  # from one lane to the next; 0 if the axis is not cut along with its dim
    origin: int = 0  # of the first lane
    round_move: int = 0
    margins: tuple[int, int] | None = None  # outside the lanes, if a sweep on rows takes this axis
    apart: bool = False  # the axis outside this one must start on a block each time


class Shares(NamedTuple):
    """For each dim: its lanes in a tile, and its tiles."""

    lanes: Sequence[int]
    tiles: Sequence[int]


class Staging(NamedTuple):
    spans: list[Span]
    rows_elems: int
    rows_pitches: list[int]  # in elements, for each axis
    lane_steps: dict[int, int]  # by dim, in blocks of the turned type
    first_lane: int
    lanes_blocks: int
    lanes_pitches: list[int]  # in blocks, for each axis
    loops: list[tuple[int, int, int]]  # of the turn, the longest first; none if it is not needed
    pipe_cycles: float
    gm_bytes: float
    dmas: float


def _dma(
    loops: list[tuple[int, int]], aligned_elems: int, itemsize: int, stores: bool, rates: Rates
) -> tuple[float, float, float]:
    """`loops` are (extent, GM pitch), the burst first. common/boxes.py picks the same rows."""
    (burst, _), *others = loops
    rows, pitch = max(others, default=(1, burst))
    joined = rows == 1 or pitch == burst
    bursts = prod([extent for extent, _ in others])
    rows = rows if pitch >= burst else 1  # rows that overlap take an instruction each
    aligned_elems = gcd(aligned_elems, *[step for n, step in others if n > 1 and step != burst])
    cycles, gm_bytes = dma_cost(
        rates, stores, rows, burst * itemsize, joined, aligned_elems * itemsize
    )
    return cycles * bursts / rows, gm_bytes * bursts / rows, bursts / rows


def stage(
    holdings: Sequence[Holding],
    shares: Shares,
    itemsize: int,
    side: int,
    stores: bool,
    rates: Rates,
    may_stay: bool = False,
) -> Staging:
    """`holdings` are in memory order, outermost first. A square has `side` elements each way.

    A box is dense in UB wherever that lets each lane start on a block, and in other bank groups
    than its neighbours. Elsewhere each lane is a row of the DMA. The *run* is the part of a lane
    that is contiguous: one turn covers it, and the axes outside it are loops.
    A box that `may_stay` is not turned if its innermost axis gives all its lanes.
    """
    block = BLOCK_BYTES // itemsize
    spans, rows_pitches, lanes_pitches, loops, steps = [], [], [], [], {}
    dma_loops: list[tuple[int, int]] = []
    pitch = lanes_pitch = gm_pitch = merged = 1
    aligned = first_lane = 0
    in_run, direct = True, False
    may_stay = may_stay and sum([n > 1 for n in shares.lanes]) == 1
    for dim, size, width, step, origin, round_move, margins, apart in reversed(holdings):
        before, after = margins or (0, 0)
        lanes, tiles = (shares.lanes[dim], shares.tiles[dim]) if step else (1, 1)
        move, reach = step * lanes * (tiles > 1), before + (lanes - 1) * step + width + after
        runs, stagger = 1, False
        if lanes > 1:
            direct = direct or (pitch == step == width == 1 and may_stay)
            crowded = bank_queue(lanes, step * pitch // side) * 16 > _TOLERATED_QUEUE * side
            long = width * pitch >= _STAGGERED_FROM_BLOCKS * block
            stagger = crowded and long and width == step and not margins
            if not (direct and pitch == 1) and (step * pitch % side or stagger):
                runs, reach = lanes, width
        ends_run = in_run and lanes > 1
        apart = apart or (ends_run and reach * pitch % side != 0)
        whole = reach == size and runs == 1 and not (apart or origin - before or move or round_move)
        moves = (move, 0, round_move)
        spans.append(Span(size, reach, origin - before, moves, runs, step, 1, apart, stagger))

        rows_pitches.append(pitch)
        lanes_pitches.append(lanes_pitch)
        first_lane += before * pitch // side
        if not in_run:
            loops.append(full(width, pitch // side, lanes_pitch))
        lanes_pitch *= width
        if in_run and (ends_run or not whole or len(spans) == len(holdings)):
            in_run, squares = False, ceil_div(lanes_pitch, side)
            # Words turn two squares at a time. A spare one only reads the block after the run.
            squares += side == 8 and squares > 1 and not stores and squares % 2
            loops.append(full(squares, 1, side))
            lanes_pitch = squares * side
        lane_step = step * pitch
        pitch *= reach
        if whole and len(spans) < len(holdings):
            merged *= size
        else:
            pitch = (ceil_div(pitch, block) | stagger) * block
            lane_step = pitch if runs > 1 else lane_step
            pitch *= runs
            dma_loops.append((min(reach, size) * merged, gm_pitch))
            gm_pitch *= merged
            if runs > 1:
                dma_loops.append((min(runs, ceil_div(size, step)), step * gm_pitch))
            aligned = gcd(
                aligned, move * gm_pitch, round_move * gm_pitch, origin * gm_pitch * (tiles > 1)
            )
            gm_pitch, merged = gm_pitch * size, 1
        if lanes > 1:
            steps[dim] = lane_step // side
    cycles, gm_bytes, dmas = _dma(dma_loops, aligned, itemsize, stores, rates)
    turn = [(count, rows, lanes) for count, _, rows, lanes in reversed(simplify(loops))]
    turn.sort(key=lambda loop: -loop[0])
    if direct:
        lanes_pitches, lanes_pitch, turn = [p // side for p in rows_pitches], 0, []
    return Staging(
        spans[::-1], pitch, rows_pitches[::-1], steps, first_lane, lanes_pitch,
        lanes_pitches[::-1], turn, cycles, gm_bytes, dmas,
    )  # fmt: skip
