"""Chooses the code that runs an op on a tensor."""

import os
from functools import cache, partial
from importlib import import_module
from typing import Protocol

import torch
from torch import Tensor

from . import cpu, portable
from .task import Run, Task


class Native(Protocol):
    """A back end with kernels of its own."""

    def has_kernel(self, dtype: torch.dtype, adds: bool, /) -> bool: ...

    def prepare(self, task: Task, x: Tensor, /) -> Run:
        """Plan for every tensor of `x`'s device, dtype, shape and strides, and keep none."""


@cache
def for_device(device_type: str) -> tuple[str, Native | None]:
    """The name of a device's back end, and its code. The environment is read on first use."""
    forced = os.environ.get("LAYOUTOPS_BACKEND", "")
    if forced not in ("", "portable"):
        raise RuntimeError(f"expected LAYOUTOPS_BACKEND to be 'portable' or unset, got {forced!r}")
    if not forced and device_type == "cpu" and cpu.available():
        return "cpu", cpu
    if not forced and device_type == "npu":
        ascend = import_module(".ascend", __name__)
        if ascend.available():
            return "ascend", ascend
    return "portable", None


def prepare(task: Task, x: Tensor) -> Run:
    native = for_device(x.device.type)[1]
    return native.prepare(task, x) if native and task.reads else partial(task.run_on, portable)
