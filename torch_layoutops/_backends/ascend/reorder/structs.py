"""What the reorder kernel is told. docs/ascend_reorder.md explains the design."""

from dataclasses import dataclass
from typing import Annotated

from ..common.records import I64, U32, Struct

# Together these keep ReorderTiling under 4 KiB.
REORDER_AXES = 8
REORDER_STEPS = 3
REORDER_STEP_LOOPS = 6
REORDER_PROGRAMS = 4
REORDER_BOXES = 32


@dataclass(frozen=True)
class ReorderAxis(Struct):
    """One loop of a box, cut into `pieces` of `tile` indices. Strides are in elements."""

    extent: I64
    valid: I64
    src_stride: I64
    dst_stride: I64
    pieces: U32
    tile: U32
    in_stride: U32  # in the UB buffer that is loaded
    out_stride: U32  # in the UB buffer that is stored


@dataclass(frozen=True)
class ReorderSpan(Struct):
    """A size that shrinks in an edge tile: `first + (n - 1) * step` for n indices of `axis`."""

    axis: U32
    first: U32
    step: U32


@dataclass(frozen=True)
class ReorderDma(Struct):
    """Moves a tile between GM and UB: one instruction for each index of the looped axes."""

    length_elems: ReorderSpan
    rows: ReorderSpan
    gm_pitch_elems: I64
    ub_pitch_elems: U32
    looped_axes: U32  # a bit for each axis


@dataclass(frozen=True)
class ReorderLoop(Struct):
    count: U32
    src_blocks: U32
    dst_blocks: U32


@dataclass(frozen=True)
class ReorderStep(Struct):
    """One pass of the vector unit from one UB buffer to the other.

    At each index of `loops` it takes the few evenly spaced blocks of `group`, and copies them, or
    transposes them as a square. The first loop is the instruction's own repeat.
    """

    transposes: U32
    clear_blocks: U32  # of the destination, zeroed first
    group: ReorderLoop
    loop_count: U32
    loops: Annotated[tuple[ReorderLoop, ...], REORDER_STEP_LOOPS]


@dataclass(frozen=True)
class ReorderProgram(Struct):
    """How to move every tile of a box: load, one or three steps, store."""

    tiles: I64
    axis_count: U32
    step_count: U32
    # The input buffer is zeroed before loading a tile that has padding on one of these axes.
    cleared_axes: U32
    clear_blocks: U32
    axes: Annotated[tuple[ReorderAxis, ...], REORDER_AXES]
    load: ReorderDma
    store: ReorderDma
    steps: Annotated[tuple[ReorderStep, ...], REORDER_STEPS]


@dataclass(frozen=True)
class ReorderBox(Struct):
    src_offset_elems: I64
    dst_offset_elems: I64
    program: U32


@dataclass(frozen=True)
class ReorderTiling(Struct):
    buffer_bytes: U32
    box_count: U32
    boxes: Annotated[tuple[ReorderBox, ...], REORDER_BOXES]
    programs: Annotated[tuple[ReorderProgram, ...], REORDER_PROGRAMS]
