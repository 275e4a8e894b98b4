"""What the col2im and im2col kernels are told. docs/ascend_fold.md explains the terms."""

from dataclasses import dataclass
from typing import Annotated

from .structs import I32, I64, U32, Struct

FOLD_RANK = 3  # spatial dims, at most
FOLD_DIMS = FOLD_RANK + 2  # those, then batch and channels
FOLD_LEVELS = 3  # counters for each dim
FOLD_COUNTERS = FOLD_LEVELS * FOLD_DIMS
FOLD_BOX_AXES = 2 * FOLD_RANK + 2
FOLD_BOX_LOOPS = FOLD_BOX_AXES + FOLD_RANK
FOLD_LANES = 512  # index arithmetic works on int32 vectors of this length
FOLD_MAX_COORDINATE = 1 << 20  # within a tile: lanes divide exactly, in float32, up to twice this
FOLD_SCRATCH_BYTES = 7 * FOLD_LANES * 4
FOLD_THREADS = 512  # in a SIMT block, at most. More would leave each only 32 registers


@dataclass(frozen=True)
class FoldStart(Struct):
    """origin + the sum of moves[level] * counter[level][slot]."""

    origin: I64
    moves: Annotated[tuple[I64, ...], FOLD_LEVELS]
    slot: I32


@dataclass(frozen=True)
class FoldBoxAxis(Struct):
    """A tensor axis that tiles cut, merged with the uncut axes just inside it."""

    start: FoldStart
    divisor: I64  # of `start`; the box is empty when it leaves a remainder
    size: I64
    reach: I64  # the box lies in [start, start + reach), before it is clipped to [0, size)
    gm_pitch_elems: I64  # of one merged index
    inner: I32  # merged indices for each index of the axis itself
    period: I32  # unless 0, a run ends where the next period begins


@dataclass(frozen=True)
class FoldBoxLoop(Struct):
    step: I64  # in merged indices
    axis: I32
    extent: I32
    ub_pitch_elems: I32


@dataclass(frozen=True)
class FoldBox(Struct):
    """The part of a tensor that is in UB at one time. A DMA does the last two loops."""

    ub_elems: I32
    axis_count: I32
    loop_count: I32
    axes: Annotated[tuple[FoldBoxAxis, ...], FOLD_BOX_AXES]
    loops: Annotated[tuple[FoldBoxLoop, ...], FOLD_BOX_LOOPS]


@dataclass(frozen=True)
class FoldDigit(Struct):
    ub_pitch_elems: I32
    axis: I32  # the coordinate that it adds to; FOLD_RANK for the source offset itself
    weight: I32


@dataclass(frozen=True)
class FoldDigits(Struct):
    """Reads a position in a box as a mixed-radix number, largest pitch first."""

    count: I32
    digits: Annotated[tuple[FoldDigit, ...], FOLD_BOX_LOOPS]


@dataclass(frozen=True)
class FoldIndex(Struct):
    step: I32
    extent: I32
    pitch_bytes: I32


@dataclass(frozen=True)
class FoldLookup(Struct):
    """Solves origin + coordinate = chunked * chunked.step + reached * reached.step in the source.

    Each pass finds one solution, or none, in ascending order of `chunked` unless `descending`.
    """

    origin: I32
    passes: I32
    descending: I32
    chunked: FoldIndex
    reached: FoldIndex


@dataclass(frozen=True)
class FoldCover(Struct):
    """One axis of the image's box, for counting the windows on each pixel.

    Pixel + before = major * major_step + minor * minor_step. The major index is the window or the
    tap, whichever has the longer step.
    """

    start: FoldStart
    size: I64
    before: I64
    major_step: I64
    major_count: I64
    minor_step: I64
    minor_count: I64
    cycle: I64  # major indices from one solution to the next
    period: I64
    runs: I32
    width: I32


@dataclass(frozen=True)
class FoldTiling(Struct):
    """The vector kernels' plan. The counters run as an odometer, the last one fastest."""

    tiles: I64
    steps: I64  # source boxes for each target box: consecutive readings of the odometer
    counts: Annotated[tuple[I64, ...], FOLD_COUNTERS]
    source: FoldBox
    target: FoldBox
    rank: I32
    passes: I32  # the product of the lookups' passes
    digits: FoldDigits  # of the target
    lookups: Annotated[tuple[FoldLookup, ...], FOLD_RANK]
    seed_elems: I32  # each pass of the table repeats after this many cells,
    seed_shift_bytes: I32  # with offsets that are this much higher
    mean: I32
    cover_digits: FoldDigits  # of the image's box
    covers: Annotated[tuple[FoldCover, ...], FOLD_RANK]


@dataclass(frozen=True)
class FoldDivisor(Struct):
    """n / value = (n + the high half of n * magic) >> shift, for n below 2^31."""

    value: U32
    magic: U32
    shift: U32


@dataclass(frozen=True)
class FoldSimtAxis(Struct):
    """Major and minor are as in FoldCover. Pitches are those of the columns."""

    pixel_pitch: FoldDivisor
    major_step: FoldDivisor
    minor_step: FoldDivisor
    before: U32
    major_last: U32
    minor_reach: U32  # the last minor index times its step
    major_pitch_elems: U32
    minor_pitch_elems: U32
    descending: U32  # the major index is the window, which falls as the tap rises


@dataclass(frozen=True)
class FoldSimtTiling(Struct):
    slots: U32  # the image's cells, and those that round each row up to whole groups
    threads: U32
    rank: U32
    # Neighbouring threads take one phase of 2^group_shift periods of a row, then its next phase.
    row_slots: FoldDivisor
    group: FoldDivisor
    group_shift: U32
    period: U32
    row_elems: U32
    plane: FoldDivisor
    channels: FoldDivisor
    batch_pitch_elems: U32
    channel_pitch_elems: U32
    axes: Annotated[tuple[FoldSimtAxis, ...], FOLD_RANK]
