"""Loads the Ascend library, and launches its kernels on torch_npu's current stream."""

import ctypes
import os
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import Tensor

from ..._tiling.ascend.chips import Chip, chip_named
from ..._tiling.ascend.structs import Launch, layout_id


@cache
def torch_npu() -> Any:
    """Imported on first use, so that this package can be imported on any machine."""
    return import_module("torch_npu")


@cache
def _chip(device_index: int) -> Chip:
    properties = torch_npu().npu.get_device_properties(device_index)
    # Older releases of torch_npu do not give the count; the table's then stands in.
    return chip_named(properties.name, getattr(properties, "vector_core_num", 0) or None)


def chip_of(x: Tensor) -> Chip:
    return _chip(x.get_device())


@cache
def library() -> ctypes.CDLL:
    """Raises OSError if it is missing, and RuntimeError on a chip that has no kernels."""
    built = Path(__file__).with_name(_chip(torch_npu().npu.current_device()).library_name)
    loaded = ctypes.CDLL(os.environ.get("LAYOUTOPS_ASCEND_LIBRARY") or str(built))
    loaded.layoutops_launch.restype = ctypes.c_char_p
    loaded.layoutops_launch.argtypes = (
        ctypes.c_char_p,  # name
        ctypes.c_void_p,  # entry
        ctypes.c_int32,  # device
        ctypes.c_void_p,  # src
        ctypes.c_void_p,  # dst
        ctypes.c_char_p,  # tiling
        ctypes.c_size_t,  # tiling_bytes
        ctypes.c_uint32,  # blocks
        ctypes.c_uint32,  # dynamic_ub_bytes
    )
    return loaded


@cache
def _kernel(name: str, tiling: type) -> tuple[bytes, Any]:
    """The kernel's name in profiles, and its entry point."""
    built_layout = getattr(library(), f"layoutops_layout_{name}", None)
    if built_layout is None or built_layout() % 2**32 != layout_id(tiling):
        raise RuntimeError(
            f"the Ascend library has no kernel {name} that takes this {tiling.__name__}: it was "
            "built from other sources, so reinstall torch_layoutops"
        )
    return f"layoutops_{name}".encode(), getattr(library(), f"layoutops_kernel_{name}")


def launch(plan: Launch | tuple[Launch, ...], src: Tensor, dst: Tensor) -> None:
    """Queue the launches that together write every byte of `dst`, which is dense."""
    submit = library().layoutops_launch
    where = (src.get_device(), src.data_ptr(), dst.data_ptr())
    for step in (plan,) if isinstance(plan, Launch) else plan:
        struct: type = type(step.tiling)
        kernel = _kernel(step.kernel, struct)
        tiling = step.packed_tiling
        error = submit(*kernel, *where, tiling, len(tiling), step.blocks, step.dynamic_ub_bytes)
        if error:
            raise RuntimeError(f"launching {step.kernel} failed: {error.decode(errors='replace')}")
