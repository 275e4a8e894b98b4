"""Plans for a pad and its gradient: which kernel, what tiles, and which core does what."""

from bisect import bisect_left
from itertools import pairwise
from math import isqrt, prod

import torch

from ..common.chips import BLOCK_BYTES, Chip, whole_blocks
from ..common.estimate import Pipe, launch_cycles
from ..common.offers import Offer, type_name
from ..common.records import Launch
from .axes import Axes, Merged, axis_maps, shortest_run, turns
from .shares import Shares, elems_needed, elems_read, share_out
from .structs import (
    PAD_AXES,
    PAD_MAX_CORES,
    PAD_MOST_REGIONS,
    PAD_SPARE_LANES,
    PAD_WRAPS,
    PadGatherTiling,
    PadRegion,
    PadStreamTiling,
    PadWalk,
)

_LARGEST_L2_BYTES = 192 << 20  # a larger source, which a pad reads once, gains nothing from it
_FLOAT_BYTES = 4  # of a sum, and of a table entry
_LAST = PAD_AXES - 1

_GOOD_COPY_BYTES = 8 << 10
_CORE_BYTES = 2 * _GOOD_COPY_BYTES  # the least traffic worth another core: a load and a store
_MAX_IMBALANCE = 1.2  # above it, finer units pay for their shorter copies
_LONG_RUN_BYTES = 512  # a run that fills a cache line needs no help from Gather
_MAX_STREAM_TILE_BYTES = 64 << 10
_MAX_TILE_BYTES = 32 << 10
_TILE_CYCLES = 250  # that a gathered tile takes, however small: two copies, and their queues
_POLE_TILE_CYCLES = 500  # of the scalar pipe, which finds each one's sources anew
_MAX_GATHER_ELEMS = 255 * 64  # Atlas A2 and A3 count one Gather's repeats in 8 bits
_TABLE_STEPS = 26  # vector instructions for each entry of a table, as pad/tables.h is written
_TURN_ELEMS = 1024
_MIN_LANE_ELEMS = 2048  # below it, starting an instruction costs more than running it


class PadCall:
    def __init__(
        self,
        merged: list[Merged],
        sum_order: tuple[int, ...],
        dtype: torch.dtype,
        sums: bool,
        fill_bits: int,
        chip: Chip,
    ) -> None:
        self.merged, self.sum_order, self.dtype, self.sums = merged, sum_order, dtype, sums
        self.fill_bits, self.chip, self.itemsize = fill_bits, chip, dtype.itemsize
        self.axes = axes = axis_maps(merged, sums)
        written, read = prod(a.extent for a in axes), prod(map(elems_needed, axes))
        self.traffic_bytes = (written + read) * self.itemsize  # if each element is read only once

    @property
    def cores(self) -> int:
        wanted = max(1, self.traffic_bytes // _CORE_BYTES)
        return min(wanted, self.chip.vector_cores, PAD_MAX_CORES)

    @property
    def table_steps(self) -> float:
        """Each of a gradient's regions adds to them."""
        regions = sum(axis.sum_count for axis in self.axes[-2:])
        return _TABLE_STEPS * (1 + self.sums * max(regions, 2) ** 2 / 8)

    @property
    def pole(self) -> int | None:
        return next((index for index, axis in enumerate(self.axes) if axis.pole), None)

    @property
    def tile_elems(self) -> int:
        """Of a gathered tile: where a longer table would cost more than fewer tiles save."""
        elems = self.traffic_bytes // (2 * self.cores * self.itemsize)
        balanced = isqrt(int(elems * _TILE_CYCLES * 64 / self.table_steps))
        return min(max(balanced, _MIN_LANE_ELEMS), _MAX_TILE_BYTES // self.itemsize)

    def walk(self, bounds: tuple[int, ...]) -> PadWalk:
        streams = prod(axis.src_extent for axis in self.axes) * self.itemsize > _LARGEST_L2_BYTES
        return PadWalk(self.axes, bounds, self.sum_order, self.fill_bits, self.sums, streams)


def _partial_sums(axes: Axes) -> int:
    """Tiles of float32 that nested sums over these axes need, besides the total."""
    return sum(axis.sum_count > 0 for axis in axes)


def _stream(call: PadCall) -> PadStreamTiling:
    width = call.axes[_LAST].extent
    rows = share_out(call.axes[:_LAST], elems_read(call.axes[_LAST]), width, call.cores)
    if rows.imbalance <= _MAX_IMBALANCE:
        bounds = tuple(row * width for row in rows.bounds)
    else:
        bounds = share_out(call.axes, 1, 1, call.cores).bounds
    if call.sums:  # two queues of two tiles; a float32 total is made in the outgoing tile itself
        queued, floats = 4, _partial_sums(call.axes) + (call.itemsize < _FLOAT_BYTES)
    else:  # one queue of two tiles, and a tile of fill
        queued, floats = 3, 0
    turn_elems = _TURN_ELEMS * (
        turns(call.axes[_LAST]) and call.itemsize > 1
    )  # bytes have no Gather
    room = call.chip.ub_bytes - 4 * BLOCK_BYTES - 3 * turn_elems * _FLOAT_BYTES
    elems = room // (queued * call.itemsize + floats * _FLOAT_BYTES)
    elems = min(elems, _MAX_STREAM_TILE_BYTES // call.itemsize) // BLOCK_BYTES * BLOCK_BYTES
    work_bytes = max(elems * floats * _FLOAT_BYTES, BLOCK_BYTES)
    return PadStreamTiling(call.walk(bounds), elems, work_bytes, turn_elems)


def _unit_elems(axes: Axes, run_axis: int) -> tuple[int, int]:
    """Of the source, and of the destination."""
    inner = axes[run_axis + 1 :]
    return prod(a.src_extent for a in inner), prod(a.extent for a in inner)


def _regions(
    axes: Axes, run_axis: int, src_units: int, table_elems: int
) -> tuple[list[PadRegion], int]:
    """And where their tables end. Those follow the result's, which take `table_elems`."""
    extents = [1] * run_axis + [src_units] + [a.src_extent for a in axes[run_axis + 1 :]]
    regions: list[PadRegion] = []

    def add(index: int, number: int, count: int, tables: tuple[int, ...]) -> int:
        shape = (*extents[:index], count, *extents[index + 1 :])
        order = [index, *(a for a in range(PAD_AXES) if a != index)]
        strides = tuple(
            prod(shape[b] for b in order[order.index(a) + 1 :]) for a in range(PAD_AXES)
        )
        offset, size = sum(whole_blocks(region.size_elems) for region in regions), prod(shape)
        places = tuple(table_elems + table * whole_blocks(size) for table in tables)
        regions.append(PadRegion(offset, size, index, number, places, shape, strides))
        return len(set(tables)) * whole_blocks(size)

    add(run_axis, 0, src_units, ())
    for index, axis in list(enumerate(axes))[run_axis + 1 :]:
        for number, x in enumerate(axis.sums):
            table_elems += add(index, number, x.count, (0, x.steps[0] != x.steps[1]))
        extents[index] = axis.base + axis.period  # later regions need only the homes
    return regions, table_elems


def _gather_tiling(
    call: PadCall, run_axis: int, units: int, walk: PadWalk
) -> PadGatherTiling | None:
    """The layout of UB for tiles of so many units, if they fit."""
    src_unit, dst_unit = _unit_elems(call.axes, run_axis)
    src_units = min(units, call.axes[run_axis].period)
    src_elems, dst_elems = whole_blocks(src_units * src_unit), whole_blocks(units * dst_unit)
    if max(src_elems, dst_elems) > _MAX_GATHER_ELEMS:
        return None
    rolls = call.pole == run_axis
    regions, table_elems = _regions(
        call.axes, run_axis, src_units, dst_elems + rolls * whole_blocks(dst_unit)
    )
    sum_elems = [whole_blocks(region.size_elems) for region in regions[1:]]
    hole_offset = src_elems + sum(sum_elems)
    total_offset = gathered_elems = hole_offset + BLOCK_BYTES
    if call.sums:  # after the regions: partial sums, then terms, then the unrounded result
        outer = tuple(axis for axis in call.axes[: run_axis + 1] if not axis.pole)
        narrow, has_pole = call.itemsize < _FLOAT_BYTES, call.pole is not None
        spare = _partial_sums(outer) * src_elems, *sum_elems, dst_elems * (narrow or has_pole)
        total_offset += max(spare) * (narrow and has_pole)
        needed_bytes = (
            total_offset + (dst_elems if narrow and has_pole else max(spare))
        ) * _FLOAT_BYTES
    else:  # bytes are gathered as float16
        needed_bytes = (gathered_elems + dst_elems) * 2 if call.itemsize == 1 else 0
    queue_bytes = 2 * (src_elems + BLOCK_BYTES + dst_elems) * call.itemsize + 2 * BLOCK_BYTES
    work_bytes = call.chip.ub_bytes - queue_bytes - table_elems * _FLOAT_BYTES
    lanes = PAD_AXES - run_axis + PAD_SPARE_LANES
    lane_elems = work_bytes // (lanes * _FLOAT_BYTES) // 64 * 64
    if work_bytes < needed_bytes or lane_elems < _MIN_LANE_ELEMS:
        return None
    return PadGatherTiling(
        walk=walk,
        run_axis=run_axis,
        tile_units=units,
        src_units=src_units,
        src_unit_elems=src_unit,
        dst_unit_elems=dst_unit,
        region_count=len(regions),
        regions=tuple(regions),
        rolled_table_elems=dst_elems * rolls,
        total_offset_elems=total_offset,
        hole_offset_elems=hole_offset,
        table_elems=table_elems,
        work_bytes=work_bytes,
        lane_elems=lane_elems,
    )


def _gather(call: PadCall, run_axis: int, shares: Shares) -> PadGatherTiling | None:
    walk, axis = call.walk(shares.bounds), call.axes[run_axis]
    wanted = -(-call.tile_elems // max(_unit_elems(call.axes, run_axis)))
    longest = min(max(b - a for a, b in pairwise(shares.bounds)), axis.hi - axis.lo)
    longest = longest if axis.edge == PAD_WRAPS else min(longest, axis.src_extent)
    candidates = range(1, min(wanted, longest) + 1)
    units = bisect_left(
        candidates, True, key=lambda n: _gather_tiling(call, run_axis, n, walk) is None
    )
    if units == 0:
        return None
    if units > axis.period:  # whole periods, so that the next tile can use the same table
        units -= units % axis.period
    elif units < axis.period:  # as many tiles, but of one size: the table shrinks
        run = min(longest, axis.period)
        units = -(-run // -(-run // units))
    return _gather_tiling(call, run_axis, units, walk)


def _fit_regions(axes: Axes) -> bool:
    """A crop of a mirrored axis may leave homes that the source does not have."""
    at_home = all(0 <= a.base <= a.src_extent - a.period for a in axes if a.edge == PAD_WRAPS)
    return at_home and sum(a.sum_count for a in axes) < PAD_MOST_REGIONS


def _run_axes(call: PadCall) -> range:
    """Where the gathering kernel might cut units, largest unit first. None has a pole inside."""
    summed = [a for a in call.sum_order if call.axes[a].sum_count and a != call.pole]
    last = call.axes[_LAST]
    if summed != sorted(summed):
        return range(0)  # it can sum only in memory order
    outermost = next((i for i, a in enumerate(call.axes) if a.extent * a.src_extent > 1), _LAST)
    outermost = max(outermost, call.pole or 0)
    while not _fit_regions(call.axes[outermost + 1 :]):
        outermost += 1
    if last.hi - last.lo > 3 * last.period and not turns(last):
        return range(outermost, _LAST + 1)  # a row too long for UB is still many periods a tile
    if shortest_run(last) * call.itemsize >= _LONG_RUN_BYTES:
        return range(outermost, _LAST - 1)  # streaming handles one padded axis as well, and cheaper
    return range(outermost, _LAST)


def _mostly_skipped(call: PadCall, run_axis: int) -> bool:
    """Whether whole units would bring in so much that nothing reads that shorter copies win."""
    read = prod(map(elems_needed, call.axes[run_axis + 1 :]))
    skipped = _unit_elems(call.axes, run_axis)[0] - read
    # Streaming takes many rows in one copy, but never more than one plane.
    tolerated_bytes = _LONG_RUN_BYTES if run_axis == _LAST - 1 else _GOOD_COPY_BYTES
    return skipped > read and skipped * call.itemsize > tolerated_bytes


def _launch(call: PadCall) -> Launch:
    name, suffix = "pad_backward" if call.sums else "pad", type_name(call.dtype, call.sums)
    for run_axis in _run_axes(call):
        unit_elems = _unit_elems(call.axes, run_axis)
        if max(unit_elems) > _MAX_GATHER_ELEMS or _mostly_skipped(call, run_axis):
            continue
        if max(unit_elems) > 2 * call.tile_elems and run_axis + 1 in _run_axes(call):
            continue
        shares = share_out(call.axes[: run_axis + 1], *unit_elems, call.cores)
        worth_splitting = sum(unit_elems) * call.itemsize > _GOOD_COPY_BYTES
        if worth_splitting and shares.imbalance > _MAX_IMBALANCE:
            continue
        if tiling := _gather(call, run_axis, shares):
            return Launch(f"{name}_gather_{suffix}", call.cores, tiling)
    return Launch(f"{name}_stream_{suffix}", call.cores, _stream(call))


def offer(call: PadCall) -> Offer:
    """Priced as if it gathers, which on the 950 or for 4-byte items nearly keeps up with GM."""
    rates = call.chip.rates
    elems = prod(a.extent for a in call.axes) / call.cores
    each = (
        rates.gather_cycles_a_word
        if call.sums or call.itemsize == 4
        else rates.gather_cycles_a_half
    )
    each += call.sums * (rates.add.each + 2 * rates.cast.each) / 64
    tile = min(elems, call.tile_elems)
    table_cycles = call.table_steps * (tile / 64 + rates.add.fixed * -(-tile // _MIN_LANE_ELEMS))
    copies = call.traffic_bytes / rates.gm_bytes_per_cycle / 2  # each way
    work = elems * each
    if (pole := call.pole) is not None:  # every plane, and each row across a pole, is a tile
        rows = 1 + abs(call.axes[pole].extent - call.axes[pole].src_extent) // call.axes[pole].grain
        tiles = rows * prod(a.extent for a in call.axes[:pole]) / call.cores
        work = max(work, tiles * _POLE_TILE_CYCLES * (1 + call.sums))
    dma = Pipe(copies * tile / elems, copies)
    vector = Pipe(table_cycles + tile * each, table_cycles + work)
    return Offer(
        launch_cycles(call.traffic_bytes, dma, vector, dma, rates), lambda: (_launch(call),)
    )
