"""A pad as planes, and the source of every cell of one: for the strategies that list those."""

from collections.abc import Sequence

import numpy as np

from ...._geometry.checks import Shape
from ...._geometry.nests import Loop, between, dense_strides, simplify
from ...._geometry.padding import MIRRORS, PadAxis
from ..job import Job
from ..lower.cells import NOTHING, Cells, crossed, ramp


def planes_and_cells(job: Job, shape: Shape) -> tuple[Sequence[Loop], Sequence[Loop]] | None:
    """The loops of an output of this shape, if it is contiguous and no dim has a pole."""
    axes, loops = job.geometry.axes, between(shape, job.strides, dense_strides(shape))
    if not axes or job.channels_last or any(axis.mode == "pole" for axis in axes):
        return None
    return simplify(loops[: -len(axes)]), loops[-len(axes) :]


def sources_along(axis: PadAxis, stride: int = 1) -> Cells:
    places = ramp(axis.padded, 1) - axis.lead
    if axis.mode == "replicate":
        return places.clip(0, axis.size - 1) * stride
    cells = places % axis.period
    if axis.mode in MIRRORS:
        cells = np.minimum(cells, axis.mirror - cells)
    filled = (cells != places) & (axis.mode == "constant")
    return np.where(filled, NOTHING, (axis.start + cells) * stride)


def sources(axes: Sequence[PadAxis], loops: Sequence[Loop]) -> Cells:
    return crossed(sources_along(a, x.src_stride) for a, x in zip(axes, loops, strict=True))
