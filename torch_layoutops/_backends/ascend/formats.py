"""torch_npu's private formats: blocked storage behind a tensor's ordinary sizes and strides."""

from torch import Tensor

from .runtime import torch_npu

_NCHW, _NHWC, _ND, _NCDHW = 0, 1, 2, 30
_BASE_FORMATS = (_NCHW, _NHWC, _ND, _NCDHW)

# torch_npu casts only within a family. The NZ formats, left out here, belong with ND.
_FAMILY = {
    3: _NCHW,  # NC1HWC0
    4: _NCHW,  # FRACTAL_Z
    27: _NCDHW,  # NDHWC
    32: _NCDHW,  # NDC1HWC0
    33: _NCDHW,  # FRACTAL_Z_3D
}


def in_base_format(x: Tensor) -> Tensor:
    """The same values, in storage that the strides truly describe."""
    stored_as = int(torch_npu().get_npu_format(x))
    if stored_as in _BASE_FORMATS:
        return x
    # A view's strides refer to the unblocked form of its whole base, and the 950 casts no views.
    whole = x._base if x._base is not None and x._base.dtype == x.dtype else x
    cast: Tensor = torch_npu().npu_format_cast(whole.detach(), _FAMILY.get(stored_as, _ND))
    return cast if whole is x else cast.as_strided(x.shape, x.stride(), x.storage_offset())
