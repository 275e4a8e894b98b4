"""col2im and im2col on an NPU."""

import torch
from torch import Tensor

from ..._geometry.windows import Windows
from .choice import plan_col2im, plan_im2col
from .runtime import Write, after_copy, bind, chip_of


def col2im(like: Tensor, device: torch.device, windows: Windows) -> Write:
    if not like.is_contiguous() and like.mT.is_contiguous():
        # Transposed columns are the other layout, which the kernels read where it lies.
        like = like.mT
        windows = windows._replace(tokens=not windows.tokens, columns_shape=tuple(like.shape))
    write = bind(plan_col2im(windows, like.dtype, chip_of(device)), device)
    return write if like.is_contiguous() else after_copy(write, tuple(range(like.dim())))


def im2col(like: Tensor, device: torch.device, windows: Windows) -> Write:
    channel_dim = int(windows.batched)
    channels_last = not like.is_contiguous() and like.movedim(channel_dim, -1).is_contiguous()
    write = bind(plan_im2col(windows, like.dtype, chip_of(device), channels_last), device)
    dense = channels_last or like.is_contiguous()
    return write if dense else after_copy(write, tuple(range(like.dim())))
