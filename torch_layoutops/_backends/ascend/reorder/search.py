"""Chooses the route and the tile for one box of a reorder, by an estimate of the time they take."""

from collections.abc import Iterator
from math import gcd, prod
from typing import NamedTuple

from ..common.estimate import Pipe, launch_cycles
from ..common.rates import Rates, bank_queue, dma_cost, good_enough_cycles
from .routes import Nest, Passage, Route, Step, routes
from .staging import TileInGm, Transfer, round_up, transfer
from .structs import REORDER_STEP_LOOPS

Tile = tuple[int, ...]

_MAX_TILE_AXES = REORDER_STEP_LOOPS - 1  # a step adds a loop along its rows
_SEEDS = 3  # for each route
_FINALISTS = 2


class Choice(NamedTuple):
    cycles: float
    tile: Tile
    passage: Passage
    load: Transfer
    store: Transfer


def _step_cycles(step: Step, itemsize: int, rates: Rates) -> float:
    blocks, src_spacing, dst_spacing = step.group
    repeats = step.loops[0].times
    queue = max(bank_queue(blocks, src_spacing), bank_queue(blocks, dst_spacing))
    if step.transposes:
        instructions = {1: 4, 2: 1, 4: 1 + repeats % 2}[itemsize]
        cycles = instructions * rates.transpose.fixed + repeats * max(queue, blocks // 8)
    else:
        cycles = rates.copy.fixed + repeats * max(queue, rates.copy.each)
    return cycles * prod([loop.times for loop in step.loops[1:]]) + step.clear_blocks / 8


class _Search(NamedTuple):
    nest: Nest
    buffer_elems: int
    cores: int
    rates: Rates
    good_enough: float
    route: Route
    lane_axis: int | None

    def dma(self, side: TileInGm, dma: Transfer, tile: Tile) -> tuple[float, float]:
        """A tile's cycles in the pipe, and its bytes of GM's time."""
        joined = dma.row_count == 1 or dma.gm_pitch_elems * side.itemsize == dma.row_bytes
        aligned = gcd(
            0 if joined else dma.gm_pitch_elems,
            *[side.gm_strides[axis] for axis in dma.looped],
            *[
                n * s
                for n, s, loop in zip(tile, side.gm_strides, self.nest.axes, strict=True)
                if n < loop.extent
            ],
        )
        rows = dma.row_count if joined or dma.gm_pitch_elems * side.itemsize > dma.row_bytes else 1
        cycles, gm_bytes = dma_cost(
            self.rates, not side.reads, rows, dma.row_bytes, joined, aligned * side.itemsize
        )
        instructions = dma.instructions * dma.row_count / rows
        return cycles * instructions, gm_bytes * instructions

    def pieces(self, tile: Tile) -> list[int]:
        return [-(-loop.extent // n) for loop, n in zip(self.nest.axes, tile, strict=True)]

    def rate(self, tile: Tile) -> Choice | None:
        """None if the route cannot take this tile."""
        if sum(n > 1 for n in tile) > _MAX_TILE_AXES or prod(tile) > self.buffer_elems:
            return None
        passage = self.route(self.nest, tile)
        if passage is None or max(passage.loaded.size, passage.stored.size) > self.buffer_elems:
            return None
        valids = [loop.valid for loop in self.nest.axes]
        read = [min(n, valid or 1) for n, valid in zip(passage.load.counts, valids, strict=True)]
        load = transfer(passage.load._replace(counts=read), passage.loaded.strides)
        store = transfer(passage.store, passage.stored.strides)
        loading, load_bytes = self.dma(passage.load, load, tile) if all(valids) else (0, 0)
        storing, store_bytes = self.dma(passage.store, store, tile)
        vector = sum([_step_cycles(step, self.nest.itemsize, self.rates) for step in passage.steps])
        rounds = -(-prod(self.pieces(tile)) // self.cores)
        full_tiles = prod([loop.extent for loop in self.nest.axes]) / prod(tile)
        pipes = [Pipe(each, rounds * each) for each in (loading, vector, storing)]
        cycles = launch_cycles(
            full_tiles * (load_bytes + store_bytes), pipes[0], pipes[1], pipes[2], self.rates
        )
        return Choice(cycles, tile, passage, load, store)

    def cut(self, tile: Tile, axis: int, pieces: int) -> Tile:
        """Cuts an axis evenly into at most so many pieces, where GM blocks start."""
        loop, block = self.nest.axes[axis], self.nest.block_elems
        even = -(-loop.extent // max(pieces, 1))
        unit = block // gcd(block, loop.src_stride, loop.dst_stride)
        size = min(round_up(even, unit), loop.extent) if even > unit else even
        return (*tile[:axis], size, *tile[axis + 1 :])

    def growing(self) -> list[Tile]:
        """Ever larger tiles, each doubling the rows of the side whose rows were shorter."""
        axes = self.nest.axes
        tile = [1] * len(axes)
        if self.lane_axis is not None:
            tile[self.lane_axis] = min(self.nest.block_elems, axes[self.lane_axis].extent)
        tiles = []
        while prod(tile) <= self.buffer_elems:
            tiles.append(tuple(tile))
            ends = []
            for order in (range(len(axes)), self.nest.src_order):
                for place, axis in enumerate(order):
                    if tile[axis] < axes[axis].extent:
                        ends.append((prod(tile[a] for a in order[: place + 1]), axis))
                        break
            if not ends or prod(self.pieces(tiles[-1])) <= self.cores:
                break
            axis = min(ends)[1]
            tile[axis] = min(2 * tile[axis], axes[axis].extent)
        return tiles

    def seed(self) -> Choice | None:
        """The best of the few largest tiles that the route can take."""
        found = []
        for tile in reversed(self.growing()):
            if choice := self.rate(tile):
                found.append(choice)
                if len(found) == _SEEDS or choice.cycles <= self.good_enough:
                    break
        return min(found, key=_cycles, default=None)

    def neighbours(self, tile: Tile) -> Iterator[Tile]:
        """Tiles that differ on one axis, above all those that leave no core idle in a round."""
        pieces = self.pieces(tile)
        rounds = -(-prod(pieces) // self.cores)
        for axis, now in enumerate(pieces):
            others = prod(pieces) // now
            nearby = (rounds * 2 // 3, rounds - 1, rounds, rounds + 1)
            for count in {now // 2, now - 1, now + 1, *(n * self.cores // others for n in nearby)}:
                yield self.cut(tile, axis, count)

    def refine(self, best: Choice) -> Choice:
        seen = {best.tile}
        while best.cycles > self.good_enough:
            fresh = sorted(set(self.neighbours(best.tile)) - seen)
            seen.update(fresh)
            rival = min(filter(None, map(self.rate, fresh)), key=_cycles, default=best)
            if rival.cycles >= 0.99 * best.cycles:
                return min(best, rival, key=_cycles)
            best = rival
        return best


def _cycles(choice: Choice) -> float:
    return choice.cycles


def choose(nest: Nest, buffer_elems: int, cores: int, rates: Rates) -> Choice:
    """The first plan that is good enough, or else the one that `cores` cores finish soonest."""
    elems = prod(loop.extent for loop in nest.axes) + prod(loop.valid for loop in nest.axes)
    good_enough, seeds = good_enough_cycles(elems * nest.itemsize, rates), []
    for route in routes(nest):
        search = _Search(nest, buffer_elems, cores, rates, good_enough, *route)
        if choice := search.seed():
            if choice.cycles <= good_enough:
                return choice
            seeds.append((choice, search))
    seeds.sort(key=lambda seed: seed[0].cycles)
    return min((search.refine(choice) for choice, search in seeds[:_FINALISTS]), key=_cycles)
