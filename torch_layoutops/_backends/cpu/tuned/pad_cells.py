"""A pad as planes, and the source of every cell of one: for the strategies that list those."""

from collections.abc import Sequence

import numpy as np
import torch

from ...._geometry.modes import PadAxis
from ...._geometry.nests import Loop, between, dense_strides, simplify
from ...._geometry.tasks import Pad, PadGradient
from ..job import Job
from ..lower.cells import NOTHING, Cells, crossed, ramp


def planes_and_cells(job: Job[Pad | PadGradient]) -> tuple[Sequence[Loop], Sequence[Loop]] | None:
    """The loops of the output, if it is contiguous and no dim has a pole."""
    shape = job.task.shape
    axes, loops = job.task.padding.axes, between(shape, job.strides, dense_strides(shape))
    if (
        not axes
        or job.task.layout is not torch.contiguous_format
        or any(axis.mode.rolls for axis in axes)
    ):
        return None
    return simplify(loops[: -len(axes)]), loops[-len(axes) :]


def sources_along(axis: PadAxis, stride: int = 1) -> Cells:
    cells = axis.sources(places := ramp(axis.padded, 1) - axis.lead) * stride
    return (
        np.where((places >= 0) & (places < axis.kept), cells, NOTHING) if axis.mode.fills else cells
    )


def sources(axes: Sequence[PadAxis], loops: Sequence[Loop]) -> Cells:
    return crossed(sources_along(a, x.src_stride) for a, x in zip(axes, loops, strict=True))
