"""Chooses the route and the tile for one box of a reorder, by an estimate of the time they take."""

from collections.abc import Iterator
from math import gcd, prod
from typing import NamedTuple

from .reorder_routes import Nest, Passage, Route, Step, bank_queue, routes
from .reorder_staging import Transfer, round_up, transfer
from .reorder_structs import REORDER_STEP_LOOPS

Tile = tuple[int, ...]

# The estimate only ranks plans, and has not been fitted to a device. The rates follow the vendor's
# figures for Atlas A2; the overheads are guesses.
_GM_BYTES_PER_CYCLE = 20  # one core's share, loads and stores together
_GM_LINE_BYTES = 128
_ROW_OVERHEAD_BYTES = 32
_DMA_CYCLES = 100
_TILE_CYCLES = 200
_COPY_CYCLES = 25
_TRANSPOSE_CYCLES = 60  # the scalar unit fills two lists of addresses
_EXPOSED_VECTOR_SHARE = 0.25  # of the time that double buffering could hide

_MAX_TILE_AXES = REORDER_STEP_LOOPS - 1  # a step adds a loop along its rows
_SEEDS = 3  # for each route
_FINALISTS = 2


class Choice(NamedTuple):
    cycles: float
    tile: Tile
    passage: Passage
    load: Transfer
    store: Transfer


def _dma_cycles(dma: Transfer) -> float:
    row_bytes = round_up(dma.row_bytes, _GM_LINE_BYTES) + _ROW_OVERHEAD_BYTES
    return dma.instructions * (_DMA_CYCLES + dma.row_count * row_bytes / _GM_BYTES_PER_CYCLE)


def _step_cycles(step: Step, itemsize: int) -> float:
    blocks, src_spacing, dst_spacing = step.group
    repeats = step.loops[0].times
    queue = max(bank_queue(blocks, src_spacing), bank_queue(blocks, dst_spacing))
    if step.transposes:
        instructions = {1: 4, 2: 1, 4: 1 + repeats % 2}[itemsize]
        cycles = instructions * _TRANSPOSE_CYCLES + repeats * max(queue, blocks // 8)
    else:
        cycles = _COPY_CYCLES + repeats * queue
    return cycles * prod(loop.times for loop in step.loops[1:]) + step.clear_blocks / 8


class _Search(NamedTuple):
    nest: Nest
    buffer_elems: int
    cores: int
    route: Route
    lane_axis: int | None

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
        dma = _dma_cycles(store) + (_dma_cycles(load) if all(valids) else 0)
        vector = sum(_step_cycles(step, self.nest.itemsize) for step in passage.steps)
        steady, hidden = max(dma, vector), min(dma, vector)
        rounds = -(-prod(self.pieces(tile)) // self.cores)
        cycles = rounds * (_TILE_CYCLES + steady + _EXPOSED_VECTOR_SHARE * hidden) + hidden
        return Choice(cycles, tile, passage, load, store)

    def cuts(self, tile: Tile, axis: int, pieces: int) -> Iterator[Tile]:
        """Tiles that cut an axis evenly into at most so many pieces, where GM blocks start."""
        loop, block = self.nest.axes[axis], self.nest.block_elems
        even = -(-loop.extent // max(pieces, 1))
        units = {block // gcd(block, loop.src_stride, loop.dst_stride)}
        if axis == self.lane_axis:
            units.add(block)  # no lane idle
        for unit in units:
            size = min(round_up(even, unit), loop.extent) if even > unit else even
            yield (*tile[:axis], size, *tile[axis + 1 :])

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
                if len(found) == _SEEDS:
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
                yield from self.cuts(tile, axis, count)

    def refine(self, best: Choice) -> Choice:
        seen = {best.tile}
        while True:
            fresh = sorted(set(self.neighbours(best.tile)) - seen)
            seen.update(fresh)
            rival = min(filter(None, map(self.rate, fresh)), key=_cycles, default=best)
            if rival.cycles >= 0.99 * best.cycles:
                return min(best, rival, key=_cycles)
            best = rival


def _cycles(choice: Choice) -> float:
    return choice.cycles


def choose(nest: Nest, buffer_elems: int, cores: int) -> Choice:
    """The plan that `cores` cores should finish soonest."""
    searches = [_Search(nest, buffer_elems, cores, *route) for route in routes(nest)]
    seeds = [(choice, search) for search in searches if (choice := search.seed())]
    seeds.sort(key=lambda seed: seed[0].cycles)
    if cores == 1 and seeds[0][0].tile == tuple(loop.extent for loop in nest.axes):
        return seeds[0][0]
    return min((search.refine(choice) for choice, search in seeds[:_FINALISTS]), key=_cycles)
