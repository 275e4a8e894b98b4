"""What the SIMT col2im is told. docs/ascend_fold.md explains the terms."""

from dataclasses import dataclass
from typing import Annotated

from ..common import structs as common
from ..common.records import U32, Struct

SIMT_THREADS = 512  # in a SIMT block, at most. More would leave each only 32 registers


@dataclass(frozen=True)
class SimtDivisor(Struct):
    """n / value = (n + the high half of n * magic) >> shift, for n below 2^31."""

    value: U32
    magic: U32
    shift: U32


@dataclass(frozen=True)
class SimtAxis(Struct):
    """Major and minor are as in FoldCover. Pitches are those of the columns."""

    pixel_pitch: SimtDivisor
    major_step: SimtDivisor
    minor_step: SimtDivisor
    before: U32
    major_last: U32
    minor_reach: U32  # the last minor index times its step
    major_pitch_elems: U32
    minor_pitch_elems: U32
    descending: U32  # the major index is the window, which falls as the tap rises


@dataclass(frozen=True)
class SimtTiling(Struct):
    slots: U32  # the image's cells, and those that round each row up to whole groups
    threads: U32
    rank: U32
    # Neighbouring threads take one phase of 2^group_shift periods of a row, then its next phase.
    row_slots: SimtDivisor
    group: SimtDivisor
    group_shift: U32
    period: U32
    row_elems: U32
    plane: SimtDivisor
    channels: SimtDivisor
    batch_pitch_elems: U32
    channel_pitch_elems: U32
    axes: Annotated[tuple[SimtAxis, ...], common.WINDOW_RANK]
