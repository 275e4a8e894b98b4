"""Chooses the kernel for col2im and im2col, by each one's estimate. See docs/ascend_fold.md."""

from math import inf

import torch

from ..._geometry.windows import Windows
from .common.chips import Chip
from .common.records import Launch
from .gather import plan as fold_gather
from .lanes import plan as lanes
from .lanes.windows import plan_lanes
from .simt.plan import fits_simt, plan_col2im_simt, simt_cycles


def plan_col2im(windows: Windows, dtype: torch.dtype, chip: Chip) -> Launch:
    simt = simt_cycles(windows, dtype, chip) if chip.simt and fits_simt(windows) else inf
    return _vector(windows, dtype, chip, True, False, simt) or plan_col2im_simt(
        windows, dtype, chip
    )


def plan_im2col(
    windows: Windows, dtype: torch.dtype, chip: Chip, channels_last: bool = False
) -> Launch:
    """`channels_last` is the order of the image in memory."""
    launch = _vector(windows, dtype, chip, False, channels_last, inf)
    assert launch is not None
    return launch


def _vector(
    windows: Windows, dtype: torch.dtype, chip: Chip, fold: bool, channels_last: bool, rival: float
) -> Launch | None:
    """None if neither kernel beats the rival's cycles. The Gather kernels take any call, but
    their search takes ten times as long as the others' plans, so it runs only if it may win."""
    by_lanes = plan_lanes(windows, dtype, chip, fold, channels_last)
    best = min(rival, by_lanes.cycles if by_lanes else inf)
    if best > fold_gather.hoped_cycles(windows, dtype, chip):
        cycles, launch = fold_gather.plan_gather(windows, dtype, chip, fold, channels_last)
        if cycles < best:
            return launch
    return lanes.launch_for(by_lanes, chip) if by_lanes and by_lanes.cycles <= rival else None
