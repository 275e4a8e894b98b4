"""Stand-ins for the dtypes that ATen cannot index or add."""

import torch
from torch import Tensor

ONNX_FLOATS = torch.float16, torch.bfloat16, torch.float32  # that its runtimes pad and fold
SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_INDEXABLE = {
    *SIGNED.values(),
    *(torch.bool, torch.uint8, torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.complex128),
}


def movable(x: Tensor) -> Tensor:
    """The same bits, in a dtype that every indexing op takes."""
    return x if x.dtype in _INDEXABLE else x.view(SIGNED[x.itemsize])


def moved(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == dtype else x.view(dtype)


def summable(x: Tensor) -> Tensor:
    """The same values, in the real dtype they add in. Complex gains a last dim of 2."""
    if x.is_complex():
        x = torch.view_as_real(x.flatten()).reshape(*x.shape, 2)  # an unused stride may be huge
    if x.is_floating_point():
        return x if x.itemsize >= 4 else x.float()
    return movable(x)


def summed(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Undo `summable`, rounding once."""
    if dtype.is_complex:
        return torch.view_as_complex(x.to(dtype.to_real()).contiguous())
    return x.to(dtype) if dtype.is_floating_point else moved(x, dtype)
