"""Prices and spells out a plan for the lanes kernel. docs/ascend_lanes.md has the design."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import inf, prod
from typing import NamedTuple

import torch

from ...._geometry.checks import ceil_div
from ..common.boxes import box
from ..common.chips import BLOCK_BYTES, SPARE_SQUARE_BYTES, Chip
from ..common.estimate import Pipe, launch_cycles
from ..common.offers import Offer, type_name
from ..common.rates import Line, Rates, good_enough_cycles
from ..common.records import Launch
from ..common.structs import BOX_DIMS
from .staging import Holding, Shares, Staging
from .structs import LANES_EACH_ROUND, LANES_ON_ROWS, LanesLoop, LanesTiling, LanesTurn
from .sweeps import Sweep

_MOST_REPEATS = 255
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
        return (min(count, _MOST_REPEATS) - 1) * rows_blocks + 16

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


def _turn_cycles(design: Design, staging: Staging, rates: Rates) -> float:
    if not staging.loops:
        return 0
    starts, side = design.starts(staging), design.element.side
    queue = max(Counter([start % 16 for start in starts]).values())
    count = staging.loops[0][0]
    instructions = ceil_div(count, _MOST_REPEATS) + (side == 8 and count % 2)
    each = max(side / 8 * rates.transpose.each, queue * 0.75 if side == 8 else queue)
    cycles = instructions * rates.transpose.fixed + count * each
    return cycles * prod([loop[0] for loop in staging.loops[1:]])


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
    if buffers is None:
        return Priced(inf, design, (0, 0))

    # While the vector unit reads a lone source buffer or writes a lone target one, no DMA can.
    taking = _turn_cycles(design, source, rates)
    giving = _turn_cycles(design, target, rates)
    entering, leaving, each_round = taking, giving, 0.0
    if element.widens:
        taking = _pass_cycles(rates.cast, 2 * in_blocks)
        giving = _pass_cycles(rates.cast, 2 * out_blocks)
        entering, leaving = entering + taking, leaving + giving
    if any(span.origin < 0 or span.width > span.size for span in source.spans):
        clearing = _pass_cycles(rates.fill, in_blocks)
        entering, taking = entering + clearing, taking + clearing
    leaving += _pass_cycles(rates.fill, design.work.cleared[1])
    for sweep in design.work.sweeps:
        if sweep.when == LANES_EACH_ROUND:
            each_round += sweep.cycles(rates)
        elif sweep.when == LANES_ON_ROWS:
            entering += sweep.cycles(rates)
        else:
            leaving += sweep.cycles(rates)

    rounds, tiles = prod(design.rounds), prod(design.shares.tiles)
    loads, stores = (rounds, 1) if design.loads_each_round else (1, rounds)
    turns, cores = ceil_div(tiles, chip.vector_cores), min(tiles, chip.vector_cores)
    share = cores / rates.gm_bytes_per_cycle  # cycles a byte, while all cores move some
    load = max(source.pipe_cycles, source.gm_bytes * share)
    store = max(target.pipe_cycles, target.gm_bytes * share)
    vector = turns * (loads * entering + rounds * each_round + stores * leaving)
    loads, stores = turns * loads, turns * stores
    cycles = launch_cycles(
        _gm_bytes(design),
        Pipe(load, load + (loads - 1) * source.pipe_cycles, loads * taking * (buffers[0] == 1)),
        Pipe(entering + each_round + leaving, vector),
        Pipe(store, store + (stores - 1) * target.pipe_cycles, stores * giving * (buffers[1] == 1)),
        rates,
    )
    return Priced(cycles, design, buffers)


def cheapest(designs: Iterable[Design], own_bytes: int, chip: Chip) -> Offer | None:
    """Or the first that is good enough. None if none fits UB."""
    good_enough, best = good_enough_cycles(own_bytes, chip.rates), None
    for design in designs:
        least = best.cycles if best else inf
        gm_cycles = _gm_bytes(design) / chip.rates.gm_bytes_per_cycle
        if gm_cycles < least and (plan := priced(design, chip)).cycles < least:
            best = plan
            if plan.cycles <= good_enough:
                break
    return best and Offer(best.cycles, lambda: (launch_for(best, chip),))


def _turn(design: Design, end: int) -> LanesTurn:
    staging = (design.source, design.target)[end]
    starts = design.starts(staging)
    # The other lanes keep out of these lanes' bank groups. They read no further than these do.
    groups = {start % 16 for start in starts}
    free = [block for block in range(16) if block not in groups]
    others = [block if end else min(block, starts[-1]) for block in free]
    loops = tuple(LanesLoop(*loop) for loop in staging.loops)
    everyone = (*starts, *others)[: design.element.side]
    return LanesTurn(
        design.work.lanes_at[end],
        design.work.wide_at[end],
        len(starts),
        len(loops),
        everyone,
        loops,
    )


def launch_for(plan: Priced, chip: Chip) -> Launch:
    design, element = plan.design, plan.design.element
    spare = (1,) * (BOX_DIMS - len(design.rounds))
    tile_counts = (*design.shares.tiles, *spare, *(1,) * BOX_DIMS)
    counts = (*tile_counts, *design.rounds, *spare)
    block_elems = BLOCK_BYTES // element.itemsize
    source, target = (
        box(staging.spans, [each.dim for each in holdings], block_elems, False)
        for staging, holdings in zip((design.source, design.target), design.holdings, strict=True)
    )
    tiling = LanesTiling(
        tiles=prod(design.shares.tiles),
        rounds=prod(design.rounds),
        counts=counts,
        source_counts=counts if design.loads_each_round else (*tile_counts, *(1,) * BOX_DIMS),
        source=source,
        target=target,
        source_buffers=plan.buffers[0],
        target_buffers=plan.buffers[1],
        loads_each_round=design.loads_each_round,
        work_blocks=design.work.blocks + design.dump_blocks,
        dump_at=design.work.blocks,
        cleared_at=design.work.cleared[0],
        cleared_blocks=design.work.cleared[1],
        turn_in=_turn(design, 0),
        turn_out=_turn(design, 1),
        sweep_count=len(design.work.sweeps),
        sweeps=tuple(sweep.struct(chip.rates) for sweep in design.work.sweeps),
    )
    return Launch(element.name, min(tiling.tiles, chip.vector_cores), tiling)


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
