"""Plans for col2im and im2col. docs/ascend_fold.md has the design."""

from math import prod

import torch

from ..._geometry.windows import Windows
from .chips import Chip
from .fold_cuts import Cut, col2im_cuts, im2col_cuts, plane_cuts
from .fold_search import Job, Side, choose
from .fold_simt import SUM_NAMES, fits_simt, plan_col2im_simt
from .fold_tiling import plane_level, tiling_for
from .structs import Launch


def plan_col2im(windows: Windows, dtype: torch.dtype, chip: Chip) -> Launch:
    """The SIMT kernel where the chip has it and it applies, else the vector kernel."""
    if chip.simt and fits_simt(windows):
        return plan_col2im_simt(windows, dtype, chip)
    return plan_col2im_vector(windows, dtype, chip)


def plan_col2im_vector(windows: Windows, dtype: torch.dtype, chip: Chip) -> Launch:
    job = job_for(windows, dtype, chip, fold=True)
    return launch_for(job, windows, dtype, choose(job, options_for(job, windows)))


def plan_im2col(
    windows: Windows, dtype: torch.dtype, chip: Chip, channels_last: bool = False
) -> Launch:
    """`channels_last` is the order of the image in memory."""
    job = job_for(windows, dtype, chip, fold=False, channels_last=channels_last)
    return launch_for(job, windows, dtype, choose(job, options_for(job, windows)))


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
