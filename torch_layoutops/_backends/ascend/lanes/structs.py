"""What the lanes kernel is told. docs/ascend_lanes.md explains the terms. UB is in blocks."""

from dataclasses import dataclass
from typing import Annotated

from ..common import structs as common
from ..common.records import I16, I32, I64, U8, Struct

LANES_MOST = 16
LANES_MOVES = 44
LANES_PASSES = 56


@dataclass(frozen=True)
class LanesLoop(Struct):
    count: I16
    dst_blocks: I16
    src_blocks: I16


@dataclass(frozen=True)
class LanesTurn(Struct):
    """The transposes between a box, in rows, and its lanes."""

    first: I32  # of its moves
    end: I32  # 0 if the box already has its lanes innermost
    wide_at: I32  # the box as float32, if it holds a half type that is to be added
    used: I32  # the other lanes read anything, and are written to the dump
    start_bytes: Annotated[tuple[I32, ...], LANES_MOST]


@dataclass(frozen=True)
class LanesMove(Struct):
    """One copy, add or transpose, under two loops. The inner one's turns write different blocks."""

    dst_at: I16
    src_at: I16
    blocks: U8  # of each repeat, or a transpose's squares
    repeats: U8
    dst_block: I16
    src_block: I16
    dst_repeat: I16
    src_repeat: I16
    inner: LanesLoop
    outer: LanesLoop


@dataclass(frozen=True)
class LanesPass(Struct):
    """Some of the moves, shifted. Passes that differ only by the shift share theirs."""

    first: U8
    end: U8
    adds: U8
    dst_at: I16
    src_at: I16


@dataclass(frozen=True)
class LanesTiling(Struct):
    """The first level of counters numbers a tile, and the last its rounds."""

    tiles: I64
    rounds: I64
    counts: Annotated[tuple[I64, ...], common.BOX_COUNTERS]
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
    rows_passes: I32  # these come first, and run on each source box before its turn
    round_passes: I32  # then so many for each round,
    pass_count: I32  # and the rest run before the turn back
    passes: Annotated[tuple[LanesPass, ...], LANES_PASSES]
    moves: Annotated[tuple[LanesMove, ...], LANES_MOVES]
