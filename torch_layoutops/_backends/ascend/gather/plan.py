"""Plans col2im and im2col for the Gather kernels. docs/ascend_fold.md has the design."""

from math import prod

import torch

from ...._geometry.windows import Windows
from ..common.chips import Chip
from ..common.offers import Offer, type_name
from ..common.records import Launch
from .cuts import Cut, col2im_cuts, im2col_cuts, plane_cuts
from .search import GatherCall, TensorAxis, choose, estimate
from .tiling import plane_level, tiling_for

# What the best of these plans come to: so many times their bare gathers or GM's time, and a table.
_HOPED_FACTOR, _HOPED_TABLE_CYCLES = 1.6, 2000


def hoped_cycles(windows: Windows, dtype: torch.dtype, chip: Chip) -> float:
    rates, image, columns = chip.rates, prod(windows.image_shape), prod(windows.columns_shape)
    each = rates.gather_cycles_a_word if dtype.itemsize == 4 else rates.gather_cycles_a_half
    gm_cycles = (image + columns) * dtype.itemsize / rates.gm_bytes_per_cycle
    return _HOPED_FACTOR * max(gm_cycles, columns * each / chip.vector_cores) + _HOPED_TABLE_CYCLES


def offer(
    windows: Windows, dtype: torch.dtype, chip: Chip, fold: bool, channels_last: bool = False
) -> Offer:
    call = call_for(windows, dtype, chip, fold, channels_last)
    cuts = choose(call, options_for(call, windows))
    return Offer(
        estimate(call, chip.ub_bytes, cuts), lambda: (launch_for(call, windows, dtype, cuts),)
    )


def call_for(
    windows: Windows, dtype: torch.dtype, chip: Chip, fold: bool, channels_last: bool = False
) -> GatherCall:
    rank = len(windows.axes)
    batch, channels = TensorAxis(rank, "pixels"), TensorAxis(rank + 1, "pixels")
    pixels, taps, places = (
        [TensorAxis(dim, role) for dim in range(rank)] for role in ("pixels", "taps", "windows")
    )
    image = (batch, *pixels, channels) if channels_last else (batch, channels, *pixels)
    columns = (batch, channels, *taps, *places)
    if windows.tokens:
        columns = (batch, *places, channels, *taps)
    image_elems, columns_elems = prod(windows.image_shape), prod(windows.columns_shape)
    ends = (columns, image, columns_elems, image_elems)
    if not fold:
        ends = (image, columns, image_elems, columns_elems)
    return GatherCall(fold, windows.mean, dtype.itemsize, *ends, chip)


def options_for(call: GatherCall, windows: Windows) -> list[list[Cut]]:
    """The cuts to choose from, for each dim."""
    batch, channels = windows.batch, windows.channels
    if call.source[:2] == call.target[:2]:  # both start with the batch and the channels
        batch, channels = 1, batch * channels
    level = plane_level(call)
    spatial = [(col2im_cuts if call.fold else im2col_cuts)(axis) for axis in windows.axes]
    return [*spatial, plane_cuts(batch, level), plane_cuts(channels, level)]


def launch_for(call: GatherCall, windows: Windows, dtype: torch.dtype, cuts: list[Cut]) -> Launch:
    kernel = "col2im" if call.fold else "im2col_mean" if call.mean else "im2col"
    kernel += f"_{type_name(dtype, call.fold or call.mean)}"
    tiling = tiling_for(call, windows.axes, cuts)
    return Launch(kernel, min(tiling.tiles, call.chip.vector_cores), tiling)
