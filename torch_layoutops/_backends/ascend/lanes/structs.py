"""What the lanes kernel is told. docs/ascend_lanes.md explains the terms. UB is in blocks."""

from dataclasses import dataclass
from typing import Annotated

from ..common import structs as common
from ..common.records import I32, I64, Struct

LANES_MOST = 16
LANES_SWEEPS = 5

# When a sweep runs: on each source box before its turn, in each round, or before the turn back.
LANES_ON_ROWS = 0
LANES_EACH_ROUND = 1
LANES_LAST = 2


@dataclass(frozen=True)
class LanesLoop(Struct):
    count: I32
    rows_blocks: I32
    lanes_blocks: I32


@dataclass(frozen=True)
class LanesTurn(Struct):
    """The transposes between a box, in rows, and its lanes. The first loop is their own repeat."""

    lanes_at: I32
    wide_at: I32  # the box as float32, if it holds a half type that is to be added
    used: I32  # the other lanes read anything, and are written to the dump
    loop_count: I32  # 0 if the box already has its lanes innermost
    starts: Annotated[tuple[I32, ...], LANES_MOST]
    loops: Annotated[tuple[LanesLoop, ...], common.BOX_AXES]


@dataclass(frozen=True)
class LanesAxis(Struct):
    """pixel + before = tap * dilation + window * stride, for pixels and windows that exist.

    A pixel lies at (pixel % stride) * phase_blocks + (pixel / stride) * period_blocks.
    """

    pixels: I32
    windows: I32
    period_blocks: I32
    window_blocks: I32
    kernel: I32
    taps: I32  # in one round
    dilation: I32
    stride: I32
    before: I32
    phase_blocks: I32
    tap_blocks: I32  # may be negative


@dataclass(frozen=True)
class LanesSweep(Struct):
    """For each tap in turn, copies or adds all its windows to their pixels, or the other way."""

    when: I32
    adds: I32
    to_pixels: I32
    pixels_at: I32
    windows_at: I32
    block_axis: I32  # an instruction takes up to `width` blocks along this axis,
    repeat_axis: I32  # and repeats along this one, which may be the same
    width: I32
    axis_count: I32
    axes: Annotated[tuple[LanesAxis, ...], common.BOX_DIMS]


@dataclass(frozen=True)
class LanesTiling(Struct):
    """The first level of counters numbers a tile, and the last its rounds."""

    tiles: I64
    rounds: I64
    counts: Annotated[tuple[I64, ...], common.BOX_COUNTERS]
    source_counts: Annotated[tuple[I64, ...], common.BOX_COUNTERS]
    source: common.BoxLayout
    target: common.BoxLayout
    source_buffers: I32
    target_buffers: I32
    loads_each_round: I32  # or else each round stores
    work_blocks: I32
    dump_at: I32
    cleared_at: I32  # zeroed before the first round that adds to it, or before each that is stored
    cleared_blocks: I32
    turn_in: LanesTurn
    turn_out: LanesTurn
    sweep_count: I32
    sweeps: Annotated[tuple[LanesSweep, ...], LANES_SWEEPS]
