"""col2im and im2col on an NPU."""

import torch

from ..._geometry.windows import Windows
from ..._tiling.ascend.fold import plan_col2im, plan_im2col
from .runtime import chip_of, launch


def col2im(x: torch.Tensor, windows: Windows) -> torch.Tensor:
    if not x.is_contiguous() and x.mT.is_contiguous():
        # Transposed columns are the other layout, which the kernels read where it lies.
        x = x.mT
        windows = windows._replace(tokens=not windows.tokens, columns_shape=tuple(x.shape))
    out = torch.empty(windows.image_shape, dtype=x.dtype, device=x.device)
    launch(plan_col2im(windows, x.dtype, chip_of(x)), x.contiguous(), out)
    return out


def im2col(x: torch.Tensor, windows: Windows) -> torch.Tensor:
    channel_dim = int(windows.batched)
    channels_last = not x.is_contiguous() and x.movedim(channel_dim, -1).is_contiguous()
    out = torch.empty(windows.columns_shape, dtype=x.dtype, device=x.device)
    plan = plan_im2col(windows, x.dtype, chip_of(x), channels_last)
    launch(plan, x if channels_last else x.contiguous(), out)
    return out
