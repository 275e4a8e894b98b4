"""How the Gather and lanes kernels are told which part of a tensor to hold in UB."""

from dataclasses import dataclass
from typing import Annotated

from .records import I32, I64, Struct

WINDOW_RANK = 3  # spatial dims, at most
BOX_DIMS = WINDOW_RANK + 2  # those, then batch and channels
BOX_LEVELS = 3  # counters for each dim
BOX_COUNTERS = BOX_LEVELS * BOX_DIMS
BOX_AXES = 2 * WINDOW_RANK + 2
BOX_LOOPS = BOX_AXES + WINDOW_RANK


@dataclass(frozen=True)
class BoxStart(Struct):
    """origin + the sum of moves[level] * counter[level][slot]."""

    origin: I64
    moves: Annotated[tuple[I64, ...], BOX_LEVELS]
    slot: I32


@dataclass(frozen=True)
class BoxAxis(Struct):
    """A tensor axis that tiles cut, merged with the uncut axes just inside it."""

    start: BoxStart
    divisor: I64  # of `start`; the box is empty when it leaves a remainder
    size: I64
    reach: I64  # the box lies in [start, start + reach), before it is clipped to [0, size)
    gm_pitch_elems: I64  # of one merged index
    inner: I32  # merged indices for each index of the axis itself
    period: I32  # unless 0, a run ends where the next period begins


@dataclass(frozen=True)
class BoxLoop(Struct):
    step: I64  # in merged indices
    axis: I32
    extent: I32
    ub_pitch_elems: I32


@dataclass(frozen=True)
class BoxLayout(Struct):
    """The part of a tensor that is in UB at one time. A DMA does the last two loops."""

    ub_elems: I32
    axis_count: I32
    loop_count: I32
    axes: Annotated[tuple[BoxAxis, ...], BOX_AXES]
    loops: Annotated[tuple[BoxLoop, ...], BOX_LOOPS]
