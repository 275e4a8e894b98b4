"""What the pixels kernel is told. docs/ascend_pixels.md explains the terms."""

from dataclasses import dataclass
from typing import Annotated

from ..common.records import F32, I32, I64, Struct
from ..pad import structs as pad

PIXEL_CHANNELS = 3
PIXEL_ZERO_BLOCKS = 16  # that the plane of zeros has to spare, so that its rows differ in bank

# How a tile's planes become the result.
PIXEL_PLANAR, PIXEL_TRANSPOSED, PIXEL_GATHERED = 0, 1, 2


@dataclass(frozen=True)
class PixelStream(Struct):
    """Rows of bytes that are loaded together."""

    offset_bytes: I64
    last_bytes: I32  # of its last pixel
    halved: I32  # whether each of its rows serves two of the image's


@dataclass(frozen=True)
class PixelChannel(Struct):
    """From YUV, its byte is `floor(luma_weight * Y + weights . pair + bias)`, clamped."""

    place_bytes: I32  # of its first byte in a loaded tile
    negated_mean: F32
    scale: F32
    bias: F32
    weights: Annotated[tuple[F32, ...], 2]


@dataclass(frozen=True)
class PixelPlaces(Struct):
    """Byte offsets in the work buffer. What a call does not need takes no room."""

    halves: I32  # the loaded tile, as float16
    picked: I32  # one byte of each cell, as float16
    scratch: I32  # the same as float32
    table: I32
    chroma_table: I32
    keeps: I32  # 1 for a cell that has a source, and 0 for a fill
    fills: I32  # the fill's bits, or 0
    planes: I32
    narrowed: I32  # the planes in the result's dtype, and then one of zeros
    out_table: I32
    end: I32


@dataclass(frozen=True)
class PixelsTiling(Struct):
    rows: pad.PadAxisMap
    columns: pad.PadAxisMap
    images: I64
    src_image_bytes: I64
    dst_image_elems: I64
    dst_group_elems: I64
    dst_row_elems: I64
    lanes: I32  # cells of a pixel that lie together in the result
    form: I32
    tile_rows: I32
    tile_columns: I32  # also the pitch of a plane's rows
    plane_cells: I32
    window: I32  # the source pixels of a row that a tile has room for
    stream_bytes: I32  # of a tile
    out_bytes: I32
    is_in_order: I32  # whether loaded bytes already lie as cells do, so that `table` is not needed
    has_fill: I32  # whether some columns are the fill
    fill_bits: I32  # as float32
    luma_weight: F32  # 0 unless it is YUV
    stream_count: I32
    channel_count: I32
    streams: Annotated[tuple[PixelStream, ...], PIXEL_CHANNELS]
    channels: Annotated[tuple[PixelChannel, ...], PIXEL_CHANNELS]
    places: PixelPlaces
