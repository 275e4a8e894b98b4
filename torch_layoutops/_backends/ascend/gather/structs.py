"""What the Gather kernels are told. docs/ascend_fold.md explains the terms."""

from dataclasses import dataclass
from typing import Annotated

from ..common import structs as common
from ..common.records import I32, I64, Struct

FOLD_LANES = 512  # index arithmetic works on float32 vectors of this length
FOLD_MAX_COORDINATE = 1 << 20  # within a tile: lanes divide exactly, in float32, up to twice this
FOLD_SCRATCH_BYTES = 7 * FOLD_LANES * 4


@dataclass(frozen=True)
class FoldDigit(Struct):
    ub_pitch_elems: I32
    axis: I32  # the coordinate that it adds to; common.WINDOW_RANK for the source offset itself
    weight: I32


@dataclass(frozen=True)
class FoldDigits(Struct):
    """Reads a position in a box as a mixed-radix number, largest pitch first."""

    count: I32
    digits: Annotated[tuple[FoldDigit, ...], common.BOX_LOOPS]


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

    start: common.BoxStart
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
    counts: Annotated[tuple[I64, ...], common.BOX_COUNTERS]
    source: common.BoxLayout
    target: common.BoxLayout
    rank: I32
    passes: I32  # the product of the lookups' passes
    digits: FoldDigits  # of the target
    lookups: Annotated[tuple[FoldLookup, ...], common.WINDOW_RANK]
    seed_elems: I32  # each pass of the table repeats after this many cells,
    seed_shift_bytes: I32  # with offsets that are this much higher
    mean: I32
    cover_digits: FoldDigits  # of the image's box
    covers: Annotated[tuple[FoldCover, ...], common.WINDOW_RANK]
