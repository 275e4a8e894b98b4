"""Chooses the code that runs an op on a tensor."""

import os
from functools import cache, lru_cache
from importlib import import_module
from typing import Protocol

import torch
from torch import Tensor

from .._geometry.checks import CACHE_ENTRIES
from .._geometry.layouts import Reorder
from .._geometry.padding import Padding
from .._geometry.windows import Windows
from .._tiling.nest import reach_elems
from . import cpu, portable


class Backend(Protocol):
    """Inputs are checked and not empty, and have any strides. Results are fresh tensors."""

    def col2im(self, x: Tensor, windows: Windows, /) -> Tensor: ...

    def im2col(self, x: Tensor, windows: Windows, /) -> Tensor: ...

    def pad(
        self, x: Tensor, padding: Padding, fill: Tensor | None, layout: torch.memory_format, /
    ) -> Tensor: ...

    def pad_backward(
        self, grad: Tensor, padding: Padding, layout: torch.memory_format, /
    ) -> Tensor: ...

    def reorder(self, x: Tensor, reorder: Reorder, /) -> Tensor: ...


@cache
def for_device(device_type: str) -> tuple[str, Backend]:
    """The name and the code of a device's back end. The environment is read on first use."""
    forced = os.environ.get("LAYOUTOPS_BACKEND", "")
    if forced not in ("", "portable"):
        raise RuntimeError(f"expected LAYOUTOPS_BACKEND to be 'portable' or unset, got {forced!r}")
    if not forced and device_type == "cpu" and cpu.available():
        return "cpu", cpu
    if not forced and device_type == "npu":
        ascend = import_module(".ascend", __name__)
        if ascend.available():
            return "ascend", ascend
    return "portable", portable


_reach_elems = lru_cache(CACHE_ENTRIES)(reach_elems)


def select(op: str, x: Tensor) -> Backend:
    """The back end for a tensor that is not empty, once it is known to be safe to read."""
    needed_bytes = (x.storage_offset() + _reach_elems(x.shape, x.stride())) * x.itemsize
    if x.untyped_storage().nbytes() < needed_bytes:
        raise RuntimeError(
            f"{op}: expected input's storage to hold {needed_bytes} bytes, but got "
            f"{x.untyped_storage().nbytes()}: it was freed or shrunk"
        )
    return for_device("cpu" if x.is_cpu else x.device.type)[1]
