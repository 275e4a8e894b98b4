"""Plans col2im and im2col for the Gather kernels. docs/ascend_fold.md has the design."""

from math import prod

import torch

from ...._geometry.windows import Windows
from ..common.chips import Chip
from ..common.records import Launch
from ..simt.plan import SUM_NAMES
from .cuts import Cut, col2im_cuts, im2col_cuts, plane_cuts
from .search import Job, Side, choose, estimate
from .tiling import plane_level, tiling_for

# What the best of these plans come to: so many times their bare gathers or GM's time, and a table.
_HOPED_FACTOR, _HOPED_TABLE_CYCLES = 1.6, 2000


def hoped_cycles(windows: Windows, dtype: torch.dtype, chip: Chip) -> float:
    rates, image, columns = chip.rates, prod(windows.image_shape), prod(windows.columns_shape)
    each = rates.gather_cycles_a_word if dtype.itemsize == 4 else rates.gather_cycles_a_half
    gm_cycles = (image + columns) * dtype.itemsize / rates.gm_bytes_per_cycle
    return _HOPED_FACTOR * max(gm_cycles, columns * each / chip.vector_cores) + _HOPED_TABLE_CYCLES


def plan_gather(
    windows: Windows, dtype: torch.dtype, chip: Chip, fold: bool, channels_last: bool = False
) -> tuple[float, Launch]:
    """With its estimate."""
    job = job_for(windows, dtype, chip, fold, channels_last)
    cuts = choose(job, options_for(job, windows))
    return estimate(job, chip.ub_bytes, cuts), launch_for(job, windows, dtype, cuts)


def job_for(
    windows: Windows, dtype: torch.dtype, chip: Chip, fold: bool, channels_last: bool = False
) -> Job:
    rank = len(windows.axes)
    batch, channels = Side(rank, "pixels"), Side(rank + 1, "pixels")
    pixels, taps, places = (
        [Side(dim, role) for dim in range(rank)] for role in ("pixels", "taps", "windows")
    )
    image = (batch, *pixels, channels) if channels_last else (batch, channels, *pixels)
    columns = (batch, channels, *taps, *places)
    if windows.tokens:
        columns = (batch, *places, channels, *taps)
    image_elems, columns_elems = prod(windows.image_shape), prod(windows.columns_shape)
    ends = (columns, image, columns_elems, image_elems)
    if not fold:
        ends = (image, columns, image_elems, columns_elems)
    return Job(fold, windows.mean, dtype.itemsize, *ends, chip)


def options_for(job: Job, windows: Windows) -> list[list[Cut]]:
    """The cuts to choose from, for each dim."""
    batch, channels = windows.batch, windows.channels
    if job.source[:2] == job.target[:2]:  # both start with the batch and the channels
        batch, channels = 1, batch * channels
    level = plane_level(job)
    spatial = [(col2im_cuts if job.fold else im2col_cuts)(axis) for axis in windows.axes]
    return [*spatial, plane_cuts(batch, level), plane_cuts(channels, level)]


def launch_for(job: Job, windows: Windows, dtype: torch.dtype, cuts: list[Cut]) -> Launch:
    if job.fold:
        kernel = f"col2im_{SUM_NAMES[dtype]}"
    else:
        kernel = f"im2col_mean_{SUM_NAMES[dtype]}" if job.mean else f"im2col_b{8 * job.itemsize}"
    tiling = tiling_for(job, windows.axes, cuts)
    return Launch(kernel, min(tiling.tiles, job.chip.vector_cores), tiling)
