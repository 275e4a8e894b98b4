"""transdata and confusion_transpose on the NPU."""

import torch

from ..._geometry.layouts import Reorder
from ..._tiling.ascend.reorder import plan_reorder
from .runtime import chip_of, launch


def reorder(x: torch.Tensor, reorder: Reorder) -> torch.Tensor:
    # Any other strides are read in place, but DMA rows cannot repeat on Atlas A2.
    if any(stride == 0 and size > 1 for size, stride in zip(x.shape, x.stride(), strict=True)):
        x = x.contiguous()
    out = torch.empty(reorder.output_shape, dtype=x.dtype, device=x.device)
    launch(plan_reorder(reorder, x.stride(), x.element_size(), chip_of(x)), x, out)
    return out
