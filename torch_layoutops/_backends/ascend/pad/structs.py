"""What the pad kernels are told. docs/ascend_pad.md explains the design."""

from dataclasses import dataclass
from typing import Annotated

from ..common.records import I32, I64, U32, Struct

PAD_AXES = 4  # all leading dims as one, then three that may be padded
PAD_MAX_CORES = 72
PAD_SPARE_LANES = 3  # scratch vectors that building a table takes, besides one for each axis
PAD_MOST_SUMS = 5  # of one axis
PAD_MOST_REGIONS = 7

PAD_WRAPS, PAD_MIRRORS, PAD_CLAMPS = 0, 1, 2


@dataclass(frozen=True)
class PadSum(Struct):
    """The indices with `count` homes from `home` on, which read these terms instead.

    The first one's term j is `first + j // 2 * period + j % 2 * gap`. From one grain of indices to
    the next, the even terms and the odd ones each move by their `steps`, in grains.
    """

    home: I64
    count: I64
    first: I64
    terms: I64
    gap: I64
    period: I64
    steps: Annotated[tuple[I32, ...], 2] = (1, 1)


@dataclass(frozen=True)
class PadAxisMap(Struct):
    """The source indices that each destination index reads, for a pad or for its gradient.

    An index outside [lo, hi) is a hole: it reads nothing. Any other index x reads its *home*,
    unless one of the `sums` has that. For `place = x - lo + phase`, the home is
    `base + place % period`. An `edge` that mirrors takes the lesser of that and its image, and one
    that clamps takes the nearest to `place` in [0, period). Both move whole grains.
    """

    extent: I64
    lo: I64
    hi: I64
    base: I64
    phase: I64
    period: I64
    src_extent: I64
    src_stride_elems: I64
    grain: I64 = 1
    mirror: I64 = 0  # the sum of a home and its image, in grains
    edge: I32 = PAD_WRAPS
    pole: I32 = False  # whether what steps back is also rolled by half the next axis
    sum_count: I32 = 0
    sums: Annotated[tuple[PadSum, ...], PAD_MOST_SUMS] = ()  # by rising home


@dataclass(frozen=True)
class PadWalk(Struct):
    """The whole job and its division among cores. Both tensors are dense."""

    axes: Annotated[tuple[PadAxisMap, ...], PAD_AXES]  # in memory order, outermost first
    # Core i writes the units [shares[i], shares[i + 1]). The streaming kernels' unit is an element.
    shares: Annotated[tuple[I64, ...], PAD_MAX_CORES + 1]
    sum_order: Annotated[tuple[I32, ...], PAD_AXES - 1]  # the padded axes, first summed first
    fill_bits: U32  # what holes get, repeated to four bytes
    backward: I32
    streams: I32  # whether the source passes L2 by


@dataclass(frozen=True)
class PadStreamTiling(Struct):
    walk: PadWalk
    tile_elems: I32
    work_bytes: I32
    turn_elems: I32  # the most that are reversed or repeated at a time; 0 for one by one


@dataclass(frozen=True)
class PadRegion(Struct):
    """A dense array in the buffer that Gather reads, indexed like the source."""

    offset_elems: I32
    size_elems: I32
    axis: I32  # which is outermost in it
    sum: I32  # of that axis
    table_offsets_elems: Annotated[tuple[I32, ...], 2]  # for the even terms, and for the odd ones
    extents: Annotated[tuple[I32, ...], PAD_AXES]
    strides_elems: Annotated[tuple[I32, ...], PAD_AXES]


@dataclass(frozen=True)
class PadGatherTiling(Struct):
    """A tile is a run of units along `run_axis`; a unit spans all the axes inside that one."""

    walk: PadWalk
    run_axis: I32
    tile_units: I32
    src_units: I32  # less than tile_units where a tile repeats a short period
    src_unit_elems: I32
    dst_unit_elems: I32
    # The first region is the loaded tile. Each of the others holds one PadSum of an axis inside it.
    region_count: I32
    regions: Annotated[tuple[PadRegion, ...], PAD_MOST_REGIONS]
    rolled_table_elems: I32  # where the table of one unit across a pole lies, or 0
    total_offset_elems: I32  # where a pole's terms add up, in the work buffer
    hole_offset_elems: I32  # a block of fill, after the regions
    table_elems: I32
    work_bytes: I32
    lane_elems: I32  # table entries built at a time, with the work buffer as scratch
