"""What the pad kernels are told. docs/ascend_pad.md explains the design."""

from dataclasses import dataclass
from typing import Annotated

from .structs import I32, I64, U32, Struct

PAD_AXES = 4  # all leading dims as one, then three that may be padded
PAD_MAX_CORES = 72
PAD_SPARE_LANES = 2  # scratch vectors that building a table takes, besides one for each axis


@dataclass(frozen=True)
class PadAxisMap(Struct):
    """The source indices that each destination index reads, for a pad or for its gradient.

    An index outside [lo, hi) is a hole: it reads nothing. Any other index x has the residue
    r = (x - lo + phase) % period, and reads base + r + j * period for j < terms + (r < extra).
    A pad has one term; a gradient adds its terms in ascending j.
    """

    extent: I64
    lo: I64
    hi: I64
    base: I64
    phase: I64
    period: I64
    terms: I64
    extra: I64
    src_extent: I64
    src_stride_elems: I64


@dataclass(frozen=True)
class PadWalk(Struct):
    """The whole job and its division among cores. Both tensors are dense."""

    axes: Annotated[tuple[PadAxisMap, ...], PAD_AXES]  # in memory order, outermost first
    # Core i writes the units [shares[i], shares[i + 1]). The streaming kernels' unit is an element.
    shares: Annotated[tuple[I64, ...], PAD_MAX_CORES + 1]
    sum_order: Annotated[tuple[I32, ...], PAD_AXES - 1]  # the padded axes, first summed first
    fill_bits: U32  # what holes get, repeated to four bytes


@dataclass(frozen=True)
class PadStreamTiling(Struct):
    walk: PadWalk
    tile_elems: I32
    work_bytes: I32


@dataclass(frozen=True)
class PadRegion(Struct):
    """A dense array in the buffer that Gather reads, indexed like the source."""

    offset_elems: I32
    size_elems: I32  # 0 for an axis with nothing to add
    table_offset_elems: I32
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
    # regions[run_axis] is the loaded tile. In a gradient, regions[a] for a later axis a holds the
    # sums along that axis, for the residues with several terms. That axis is outermost in it.
    regions: Annotated[tuple[PadRegion, ...], PAD_AXES]
    hole_offset_elems: I32  # a block of fill, after the regions
    table_elems: I32
    work_bytes: I32
    lane_elems: I32  # table entries built at a time, with the work buffer as scratch
