"""Loads the Ascend library, and launches its kernels on torch_npu's current stream."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from ctypes import c_bool, c_char_p, c_int32, c_uint32, c_void_p
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .common.chips import Chip, chip_named
from .common.records import Launch, layout_id

# From a tensor or a storage, into every byte of a dense tensor.
Write = Callable[[Any, Tensor], None]

_SIGNATURES = {
    "layoutops_submit": (c_char_p, (c_void_p, c_void_p, c_void_p)),
    "layoutops_read_tag": (c_char_p, (c_void_p,)),
    "layoutops_write_tag": (c_bool, (c_void_p, c_int32, c_int32, c_void_p, c_int32)),
    "layoutops_set_resizable": (None, (c_void_p, c_bool)),
    "layoutops_share_version": (None, (c_void_p, c_void_p)),
}
_STALE = "it was built from other sources, so reinstall torch_layoutops"
_measured: dict[int, Chip] = {}


class _Step(ctypes.Structure):
    """The twin of Step in launcher.cpp."""

    _fields_ = (
        ("name", c_char_p),
        ("entry", c_void_p),
        ("tiling", c_char_p),
        ("tiling_bytes", c_uint32),
        ("blocks", c_uint32),
        ("device", c_int32),
        ("was_accepted", c_uint32),
    )


@cache
def torch_npu() -> Any:
    """Imported on first use, so that this package can be imported on any machine."""
    return import_module("torch_npu")


@cache
def host_chip() -> Chip:
    """By its name alone, which asks nothing of a device. All of a host's devices share it."""
    return chip_named(torch_npu().npu.get_device_name(0))


def chip_of(device: torch.device) -> Chip:
    """With the cores that the device reports. A capture forbids asking, so there the table's do."""
    npu = torch_npu().npu
    if device.index not in _measured and not npu.is_current_stream_capturing():
        cores = npu.get_device_properties(device.index).vector_core_num
        _measured[device.index] = replace(
            host_chip(), vector_cores=cores or host_chip().vector_cores
        )
    return _measured.get(device.index, host_chip())


@cache
def library() -> ctypes.CDLL:
    """Raises OSError if it is missing, and RuntimeError on a chip that has no kernels."""
    built = Path(__file__).with_name(host_chip().library_name)
    loaded = ctypes.CDLL(os.environ.get("LAYOUTOPS_ASCEND_LIBRARY") or str(built))
    for name, (result, arguments) in _SIGNATURES.items():
        if (function := getattr(loaded, name, None)) is None:
            raise RuntimeError(f"the Ascend library has no {name}: {_STALE}")
        function.restype, function.argtypes = result, arguments
    return loaded


@cache
def _kernel(name: str, tiling: type) -> tuple[bytes, c_void_p]:
    """The kernel's name in profiles and errors, and its entry point."""
    built_layout = getattr(library(), f"layoutops_layout_{name}", None)
    if built_layout is None or built_layout() % 2**32 != layout_id(tiling):
        raise RuntimeError(
            f"the Ascend library has no kernel {name} that takes this {tiling.__name__}: {_STALE}"
        )
    entry = getattr(library(), f"layoutops_kernel_{name}")
    return f"layoutops_{name}".encode(), ctypes.cast(entry, c_void_p)


def step_for(launch: Launch, device: torch.device) -> Any:
    """What `layoutops_submit` takes before the two addresses."""
    kind: type = type(launch.tiling)
    tiling = bytes(launch.tiling)
    step = _Step(*_kernel(launch.kernel, kind), tiling, len(tiling), launch.blocks, device.index)
    return ctypes.byref(step)


_noted: ContextVar[list[Launch] | None] = ContextVar("noted", default=None)


@contextmanager
def noting_launches() -> Iterator[list[Launch]]:
    """Lists those that are bound meanwhile."""
    launches: list[Launch] = []
    token = _noted.set(launches)
    try:
        yield launches
    finally:
        _noted.reset(token)


def bind(launches: tuple[Launch, ...], device: torch.device) -> Write:
    """Does all that does not depend on the tensors' addresses."""
    submit = library().layoutops_submit
    if (noted := _noted.get()) is not None:
        noted += launches
    steps = [(launch.kernel, step_for(launch, device)) for launch in launches]

    def write(src: Any, dst: Tensor) -> None:
        for kernel, step in steps:
            if error := submit(step, src.data_ptr(), dst.data_ptr()):
                raise RuntimeError(f"launching {kernel} failed: {error.decode(errors='replace')}")

    return write
