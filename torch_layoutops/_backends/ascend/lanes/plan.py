"""Prices and spells out a plan for the lanes kernel. docs/ascend_lanes.md has the design."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from math import inf, prod
from typing import NamedTuple

import torch

from ...._geometry.checks import ceil_div
from ..common.boxes import box, scalar_cycles
from ..common.chips import BLOCK_BYTES, SPARE_SQUARE_BYTES, Chip
from ..common.estimate import Pipe, launch_cycles
from ..common.offers import Offer, type_name
from ..common.rates import TRANSPOSE_SCALAR_CYCLES, Line, Rates, good_enough_cycles
from ..common.records import Launch
from ..common.structs import BOX_DIMS
from .moves import MOST_REPEATS, Tables, Turn, pass_count, tables
from .staging import Holding, Shares, Staging
from .structs import LANES_PASSES, LanesTiling, LanesTurn
from .sweeps import Sweep

_BUFFERS = ((2, 2), (2, 1), (1, 2), (1, 1))


class Element(NamedTuple):
    name: str  # of the kernel
    itemsize: int
    side: int  # of a square, and so the lanes of a tile

    @property
    def widens(self) -> bool:
        return self.side * self.itemsize < BLOCK_BYTES

    def wide_blocks(self, staging: Staging) -> int:
        return (staging.rows_elems // self.side + 1) * self.widens

    def blocks(self, elems: int) -> int:
        return elems * self.itemsize // BLOCK_BYTES


def element_for(dtype: torch.dtype, adds: bool) -> Element:
    widens = adds and dtype.itemsize < 4
    side = BLOCK_BYTES // (4 if widens else dtype.itemsize)
    return Element(f"lanes_{type_name(dtype, widens)}", dtype.itemsize, side)


class Work(NamedTuple):
    """What lies where in the work buffer, and what is done there."""

    lanes_at: tuple[int, int]
    wide_at: tuple[int, int]
    blocks: int  # less the dump
    cleared: tuple[int, int]  # where, and how many blocks
    sweeps: Sequence[Sweep]


class Design(NamedTuple):
    """One way to cut a call. Pairs are of the source and the target."""

    element: Element
    shares: Shares
    rounds: Sequence[int]  # by dim
    loads_each_round: bool
    fullness: float  # of the mean tile
    holdings: tuple[Sequence[Holding], Sequence[Holding]]
    source: Staging
    target: Staging
    work: Work

    @property
    def dump_blocks(self) -> int:
        if prod(self.shares.lanes) == self.element.side:
            return 0
        count, rows_blocks, _ = self.target.loops[0]
        return (min(count, MOST_REPEATS) - 1) * rows_blocks + 16

    def turn(self, end: int) -> Turn:
        """Into lanes, or back. Words go two squares at a time, but a dump has room for one."""
        loops, at = (self.source, self.target)[end].loops, self.work.lanes_at[end]
        squares = 2 if self.element.side == 8 and not (end and self.dump_blocks) else 1
        if end:
            return Turn(0, at, loops, squares)
        return Turn(at, 0, [(count, lanes, rows) for count, rows, lanes in loops], squares)

    def starts(self, staging: Staging) -> list[int]:
        starts = [staging.first_lane]
        for dim, step in sorted(staging.lane_steps.items()):
            starts = [start + i * step for start in starts for i in range(self.shares.lanes[dim])]
        return starts


class Priced(NamedTuple):
    cycles: float
    design: Design
    buffers: tuple[int, int]


def _pass_cycles(line: Line, blocks: int) -> float:
    return line.fixed + line.each * blocks / 8 if blocks else 0


def _turn_cycles(design: Design, end: int, rates: Rates) -> tuple[float, float]:
    """Of the vector pipe and of the scalar one."""
    _, _, loops, squares = design.turn(end)
    if not loops:
        return 0, 0
    starts, side = design.starts((design.source, design.target)[end]), design.element.side
    queue = max(Counter([start % 16 for start in starts]).values())
    count, second, *others = (*(loop[0] for loop in loops), 1)
    pairs, lone = divmod(second, 2) if squares == 2 else (0, second)
    odd = lone * (side == 8 and count > 1 and count % 2)
    instructions = ((pairs + lone) * ceil_div(count, MOST_REPEATS) + odd) * prod(others)
    each = max(side / 8 * rates.transpose.each, queue * 0.75 if side == 8 else queue)
    cycles = instructions * rates.transpose.fixed + count * second * prod(others) * each
    return cycles, instructions * TRANSPOSE_SCALAR_CYCLES + 60


def _gm_bytes(design: Design) -> float:
    rounds, source, target = prod(design.rounds), design.source, design.target
    loads, stores = (rounds, 1) if design.loads_each_round else (1, rounds)
    tile_bytes = loads * source.gm_bytes + stores * target.gm_bytes
    return prod(design.shares.tiles) * design.fullness * tile_bytes


def priced(design: Design, chip: Chip) -> Priced:
    """With as many buffers as fit. The cycles are infinite if none do."""
    rates, element, source, target = chip.rates, design.element, design.source, design.target
    in_blocks, out_blocks = element.blocks(source.rows_elems) + 1, element.blocks(target.rows_elems)
    room = (chip.ub_bytes - SPARE_SQUARE_BYTES) // BLOCK_BYTES
    room -= design.work.blocks + design.dump_blocks
    order = _BUFFERS if design.loads_each_round else tuple(pair[::-1] for pair in _BUFFERS)
    buffers = next(
        (pair for pair in order if pair[0] * in_blocks + pair[1] * out_blocks <= room), None
    )
    if buffers is None or pass_count(design.work.sweeps, design.rounds) > LANES_PASSES:
        return Priced(inf, design, (0, 0))

    # While the vector unit reads a lone source buffer or writes a lone target one, no DMA can.
    taking, scalar_in = _turn_cycles(design, 0, rates)
    giving, scalar_out = _turn_cycles(design, 1, rates)
    entering, leaving = taking, giving
    if element.widens:
        taking = _pass_cycles(rates.cast, 2 * in_blocks)
        giving = _pass_cycles(rates.cast, 2 * out_blocks)
        entering, leaving = entering + taking, leaving + giving
    leaving += _pass_cycles(rates.fill, design.work.cleared[1])
    # Each for the three times at which a sweep runs.
    vector = [entering, 0.0, leaving]
    scalar = [scalar_in + scalar_cycles(source.dmas), 0.0, scalar_out + scalar_cycles(target.dmas)]
    for sweep in design.work.sweeps:
        for pipe, cycles in zip((vector, scalar), sweep.cycles(rates), strict=True):
            pipe[sweep.when] += cycles

    rounds, tiles = prod(design.rounds), prod(design.shares.tiles)
    loads, stores = (rounds, 1) if design.loads_each_round else (1, rounds)
    turns, cores = ceil_div(tiles, chip.vector_cores), min(tiles, chip.vector_cores)
    share = cores / rates.gm_bytes_per_cycle  # cycles a byte, while all cores move some
    load = max(source.pipe_cycles, source.gm_bytes * share)
    store = max(target.pipe_cycles, target.gm_bytes * share)
    busy = max(loads * a + rounds * b + stores * c for a, b, c in (vector, scalar))
    loads, stores = turns * loads, turns * stores
    cycles = launch_cycles(
        _gm_bytes(design),
        Pipe(load, load + (loads - 1) * source.pipe_cycles, loads * taking * (buffers[0] == 1)),
        Pipe(sum(map(max, vector, scalar)), turns * busy),
        Pipe(store, store + (stores - 1) * target.pipe_cycles, stores * giving * (buffers[1] == 1)),
        rates,
    )
    return Priced(cycles, design, buffers)


def cheapest(designs: Iterable[Design], own_bytes: int, chip: Chip) -> Offer | None:
    """Or the first that is good enough. None if none fits UB and a kernel's arguments."""
    good_enough, plans, least = good_enough_cycles(own_bytes, chip.rates), [], inf
    for design in designs:
        if _gm_bytes(design) / chip.rates.gm_bytes_per_cycle < 1.5 * least:
            plans.append(priced(design, chip))
            if (least := min(least, plans[-1].cycles)) <= good_enough:
                break
    for plan in sorted(plans, key=lambda plan: plan.cycles):
        design = plan.design
        parts = [design.turn(0), design.turn(1)], design.work.sweeps, design.rounds
        if plan.cycles < inf and (found := tables(*parts, chip.rates)):
            return Offer(plan.cycles, partial(launches, plan, found, chip))
    return None


def _turn(design: Design, end: int, moves: tuple[int, ...]) -> LanesTurn:
    staging = (design.source, design.target)[end]
    starts = design.starts(staging)
    # The other lanes keep out of these lanes' bank groups. They read no further than these do.
    groups = {start % 16 for start in starts}
    free = [block for block in range(16) if block not in groups]
    others = [block if end else min(block, starts[-1]) for block in free]
    everyone = [BLOCK_BYTES * block for block in (*starts, *others)][: design.element.side]
    first, last = moves[end : end + 2]
    return LanesTurn(first, last, design.work.wide_at[end], len(starts), tuple(everyone))


def launches(plan: Priced, spelled: Tables, chip: Chip) -> tuple[Launch]:
    design, element = plan.design, plan.design.element
    spare = (1,) * (BOX_DIMS - len(design.rounds))
    block_elems = BLOCK_BYTES // element.itemsize
    source, target = (
        box(staging.spans, [each.dim for each in holdings], block_elems, False)
        for staging, holdings in zip((design.source, design.target), design.holdings, strict=True)
    )
    tiling = LanesTiling(
        tiles=prod(design.shares.tiles),
        rounds=prod(design.rounds),
        counts=(*design.shares.tiles, *spare, *(1,) * BOX_DIMS, *design.rounds, *spare),
        source=source,
        target=target,
        source_buffers=plan.buffers[0],
        target_buffers=plan.buffers[1],
        loads_each_round=design.loads_each_round,
        work_blocks=design.work.blocks + design.dump_blocks,
        dump_at=design.work.blocks,
        cleared_at=design.work.cleared[0],
        cleared_blocks=design.work.cleared[1],
        turn_in=_turn(design, 0, (0, *spelled.turn_ends)),
        turn_out=_turn(design, 1, (0, *spelled.turn_ends)),
        rows_passes=spelled.rows_passes,
        round_passes=spelled.round_passes,
        pass_count=len(spelled.passes),
        passes=spelled.passes,
        moves=spelled.moves,
    )
    return (Launch(element.name, min(tiling.tiles, chip.vector_cores), tiling),)


def spread(
    extents: Sequence[int], cut: int, partner: int | None, most: int, side: int, cores: int
) -> Shares:
    """`extents` count each dim's lanes. Up to `most` of a tile's come from `cut`, and the rest from
    `partner`. They are as few as give each core no more tiles."""
    lanes = [1] * len(extents)
    lanes[cut] = ceil_div(extents[cut], ceil_div(extents[cut], most))
    last = cut
    if partner is not None and side // lanes[cut] > 1 and extents[partner] > 1:
        lanes[partner], last = min(side // lanes[cut], extents[partner]), partner
    tiles = [ceil_div(extent, n) for extent, n in zip(extents, lanes, strict=True)]
    others = prod(tiles) // tiles[last]
    lanes[last] = ceil_div(extents[last], ceil_div(prod(tiles), cores) * cores // others)
    tiles[last] = ceil_div(extents[last], lanes[last])
    return Shares(lanes, tiles)
