"""Stand-ins for the dtypes that ATen cannot index or add."""

import torch
from torch import Tensor

from ..._geometry.nests import dense_strides
from .blank import allocate

_SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_INDEXABLE = {
    *_SIGNED.values(),
    *(torch.bool, torch.uint8, torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.complex128),
}


def movable(x: Tensor) -> Tensor:
    """The same bits, in a dtype that every indexing op takes."""
    return x if x.dtype in _INDEXABLE else x.view(_SIGNED[x.itemsize])


def moved(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == dtype else x.view(dtype)


def summable(x: Tensor) -> Tensor:
    """The same values, in the real dtype they add in. Complex gains a last dim of 2."""
    if x.is_complex():
        x = torch.view_as_real(x)
    if x.is_floating_point():
        return x if x.itemsize >= 4 else x.float()
    return movable(x)


def summed(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Undo `summable`, rounding once."""
    if dtype.is_complex:
        return torch.view_as_complex(x.to(dtype.to_real()).contiguous())
    return x.to(dtype) if dtype.is_floating_point else moved(x, dtype)


def laid_out_as_new(result: Tensor, layout: torch.memory_format) -> bool:
    """Whether `fresh` would surely change no stride. This puts no guard on symbolic sizes."""
    concrete = all(isinstance(n, int) for n in (*result.shape, *result.stride()))
    contiguous = layout is torch.contiguous_format
    return concrete and contiguous and result.stride() == dense_strides(result.shape)


def fresh(result: Tensor, layout: torch.memory_format = torch.contiguous_format) -> Tensor:
    """A copy with the exact strides of a new tensor, on dims of size 1 too."""
    if layout is not torch.contiguous_format and result.device.type == "npu":
        return allocate(result, result.shape, layout).copy_(result)  # its clone takes no format
    return result.clone(memory_format=layout)
