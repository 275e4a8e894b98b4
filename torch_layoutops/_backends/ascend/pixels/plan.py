"""Plans from_pixels: the largest tile that UB holds. See docs/ascend_pixels.md."""

import struct
from bisect import bisect_left
from itertools import accumulate
from math import gcd, prod
from typing import NamedTuple

from ...._geometry.checks import Shape, ceil_div
from ...._geometry.modes import CIRCULAR
from ...._geometry.nests import dense_strides
from ...._geometry.pixels import Pixels
from ..common.chips import BLOCK_BYTES, SPARE_SQUARE_BYTES, Chip, whole_blocks
from ..common.offers import type_name
from ..common.records import Launch
from ..pad.axes import forward_map
from .structs import (
    PIXEL_GATHERED,
    PIXEL_PLANAR,
    PIXEL_TRANSPOSED,
    PIXEL_ZERO_BLOCKS,
    PixelChannel,
    PixelPlaces,
    PixelsTiling,
    PixelStream,
)

MOST_PIXEL_BYTES = 16  # from one to the next. All of them are loaded
_CORE_BYTES = 16 << 10  # of the result: less is not worth starting a core for
# No store starts before a core's first tile is done, but each tile has a fixed cost.
_TILES_A_CORE, _LEAST_CELLS = 8, 1024


class _Tile(NamedTuple):
    rows: int
    columns: int
    window: int

    @property
    def cells(self) -> int:
        return whole_blocks(self.rows * self.columns)


class _Planner:
    def __init__(self, pixels: Pixels, strides: Shape) -> None:
        self.pixels, (self.down, self.across) = pixels, pixels.padding.axes
        self.image, self.row, pixel, self.byte = pixels.source_strides(strides)
        self.step = pixel if self.across.size > 1 else 1
        self.lanes, *self.dst_strides = pixels.destination(dense_strides(pixels.dst.shape))
        self.groups = ceil_div(len(pixels.channels), self.lanes)
        whole = self.lanes * pixels.dtype.itemsize % BLOCK_BYTES == 0
        self.form = (
            PIXEL_TRANSPOSED if whole else PIXEL_GATHERED if self.lanes > 1 else PIXEL_PLANAR
        )
        self.adds_columns = self.across.lead > 0 or self.across.trail > 0
        self.has_fill = self.adds_columns and self.across.mode.fills
        # Chroma comes in pairs, so an odd first column takes one more pixel on either side.
        self.is_shifted = bool(pixels.luma) and (self.across.start - self.across.lead) % 2 == 1
        offsets = [channel.place * self.byte for channel in pixels.channels]
        if pixels.luma:
            self.streams = [
                PixelStream(0, 1, False),
                PixelStream(self.down.size * self.row, 1, True),
            ]
        elif max(offsets) < self.step:
            self.streams = [PixelStream(0, max(offsets) + 1, False)]
        else:
            self.streams = [PixelStream(offset, 1, False) for offset in offsets]

    def is_in_order(self, tile: _Tile) -> bool:
        moves = self.adds_columns or self.is_shifted or self.down.mode.rolls
        return self.step == 1 and tile.columns == tile.window and not moves

    def stream_bytes(self, tile: _Tile) -> int:
        return tile.rows * tile.window * self.step

    def out_bytes(self, tile: _Tile) -> int:
        return self.groups * tile.cells * self.lanes * self.pixels.dtype.itemsize

    def places(self, tile: _Tile) -> PixelPlaces:
        item, channels = self.pixels.dtype.itemsize, len(self.pixels.channels)
        words, yuv, planar = 4 * tile.cells, bool(self.pixels.luma), self.form == PIXEL_PLANAR
        has_table = not self.is_in_order(tile)
        zeros = tile.cells * item + PIXEL_ZERO_BLOCKS * BLOCK_BYTES
        sizes = (
            2 * len(self.streams) * self.stream_bytes(tile),
            2 * tile.cells * (has_table or yuv),
            words + BLOCK_BYTES,  # a table is built from a ramp here
            words * has_table,
            words * yuv,
            words * self.has_fill,
            words * self.has_fill,
            words * channels * (item < 4),  # or else they are the next, or the result itself
            (tile.cells * item * channels + zeros) * (not planar),
            words * self.lanes * (self.form == PIXEL_GATHERED),
        )
        return PixelPlaces(0, *accumulate(sizes))

    def ub_bytes(self, tile: _Tile) -> int:
        queued = len(self.streams) * self.stream_bytes(tile) + self.out_bytes(tile)
        return 2 * queued + self.places(tile).end + SPARE_SQUARE_BYTES

    def tile(self, cores: int, room_bytes: int) -> _Tile | None:
        """Whole rows if one fits, since those are stored as one run."""
        batch, _, height, width = self.pixels.padding.output_shape
        slack = 2 * bool(self.pixels.luma) * (self.is_shifted or self.adds_columns)
        reach = self.across.size if self.across.mode == CIRCULAR else width + slack
        is_one_run = height == 1 or self.dst_strides[2] == width * self.lanes
        tile = _Tile(
            1,
            width if is_one_run else whole_blocks(width),
            whole_blocks(min(reach, self.across.size)),
        )
        if self.ub_bytes(tile) > room_bytes:

            def cut(blocks: int) -> _Tile:
                return _Tile(1, blocks * BLOCK_BYTES, whole_blocks(blocks * BLOCK_BYTES + slack))

            needed = ceil_div(width, BLOCK_BYTES)
            counts = range(1, needed + 1)
            fit = bisect_left(counts, True, key=lambda n: self.ub_bytes(cut(n)) > room_bytes)
            if not fit:
                return None
            tile = cut(ceil_div(needed, ceil_div(needed, fit)))
        wanted = max(batch * height * width // (cores * _TILES_A_CORE), _LEAST_CELLS)
        counts = range(2, min(height, ceil_div(wanted, tile.columns)) + 1)
        rows = 1 + bisect_left(
            counts, True, key=lambda n: self.ub_bytes(tile._replace(rows=n)) > room_bytes
        )
        unit = BLOCK_BYTES // gcd(
            tile.columns * self.lanes * self.pixels.dtype.itemsize, BLOCK_BYTES
        )
        return tile._replace(rows=rows // unit * unit or rows)  # ragged stores are slow

    def channels(self, tile: _Tile) -> tuple[PixelChannel, ...]:
        apart = len(self.streams) == len(self.pixels.channels) > 1
        return tuple(
            PixelChannel(
                i * self.stream_bytes(tile) if apart else c.place * self.byte,
                -c.mean,
                c.scale,
                c.bias / 256,
                (c.chroma[0] / 256, c.chroma[1] / 256),
            )
            for i, c in enumerate(self.pixels.channels)
        )


def plan_pixels(pixels: Pixels, strides: Shape, fill: float, chip: Chip) -> Launch | None:
    """None unless the result's rows are dense, and UB holds a few of its pixels."""
    planner, (batch, _, height, _) = _Planner(pixels, strides), pixels.padding.output_shape
    *dst_strides, dst_pixel = planner.dst_strides
    result_bytes = prod(pixels.output_shape) * pixels.dtype.itemsize
    cores = min(chip.vector_cores, batch * height, ceil_div(result_bytes, _CORE_BYTES))
    if dst_pixel != planner.lanes or (tile := planner.tile(cores, chip.ub_bytes)) is None:
        return None
    image, group, row = dst_strides
    tiling = PixelsTiling(
        rows=forward_map(planner.down, planner.row),
        columns=forward_map(planner.across, planner.step),
        images=batch,
        src_image_bytes=planner.image,
        dst_image_elems=image,
        dst_group_elems=group,
        dst_row_elems=row,
        lanes=planner.lanes,
        form=planner.form,
        tile_rows=tile.rows,
        tile_columns=tile.columns,
        plane_cells=tile.cells,
        window=tile.window,
        stream_bytes=planner.stream_bytes(tile),
        out_bytes=planner.out_bytes(tile),
        is_in_order=planner.is_in_order(tile),
        has_fill=planner.has_fill,
        fill_bits=struct.unpack("i", struct.pack("f", fill))[0],
        luma_weight=pixels.luma / 256,
        stream_count=len(planner.streams),
        channel_count=len(pixels.channels),
        streams=tuple(planner.streams),
        channels=planner.channels(tile),
        places=planner.places(tile),
    )
    return Launch(f"pixels_{type_name(pixels.dtype, True)}", cores, tiling)
