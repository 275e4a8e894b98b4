"""Chooses the code that runs an op on a tensor."""

import os
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from .._geometry.tags import Tag
from .._geometry.tasks import FromPixels, Move, Pad, PadGradient, Product, Splat, Task
from . import cpu
from .aten.pad_gradient import pad_gradient
from .interface import Backend, Explanation, Resize, Run

# For a type of device, the folder of its back end. ROCm's is "cuda" too.
NATIVE = {"cpu": "cpu", "npu": "ascend", "cuda": "triton"}


@cache
def for_device(device_type: str) -> tuple[str, Backend | None]:
    """The name of a device's back end, and its code. The environment is read on first use."""
    forced = os.environ.get("LAYOUTOPS_BACKEND", "")
    if forced not in ("", "portable", "triton"):
        raise RuntimeError(
            f"expected LAYOUTOPS_BACKEND to be 'portable', 'triton' or unset, got {forced!r}"
        )
    name = NATIVE.get(device_type)
    if (forced, device_type) == ("triton", "cpu"):
        if os.environ.get("TRITON_INTERPRET") != "1":
            raise RuntimeError("expected TRITON_INTERPRET=1 beside LAYOUTOPS_BACKEND=triton")
        name = forced
    if name and forced != "portable":
        native: Any = import_module(f".{name}", __name__)
        if native.load():
            return name, native
    return "portable", None


def _ascend(op: str, x: Tensor) -> Any:
    if x.device.type != "npu":
        raise RuntimeError(f"{op}: expected a tensor on an NPU, but got one on {x.device}")
    name, native = for_device("npu")
    if name != "ascend":
        raise RuntimeError(
            f"{op} needs the Ascend library, which is not in use: "
            "`python -m torch_layoutops check` says why"
        )
    return native


def tags(op: str, x: Tensor) -> Any:
    """The module for torch_npu's format tags, or an error that says why `x` can have none."""
    return _ascend(op, x).tags


@cache
def tag_reader(device: torch.device) -> Callable[[Tensor], bytes | None]:
    """Give a function that reads a tensor's format tag, as a key for the launch cache."""
    native: Any = for_device(device.type)[1]
    return native.tags.reader() if native and device.type == "npu" else lambda _: None


def tag_of(x: Tensor) -> Tag | None:
    """Its format tag. None too for a fake or wrapped tensor, or with no Ascend library."""
    if x.device.type != "npu":
        return None
    native: Any = for_device("npu")[1]
    stored = native and native.tags.stored(x)
    return stored.tag if stored else None


def for_any_size(op: str, args: tuple[Any, ...], task: Task, x: Tensor) -> Resize | None:
    is_native = (
        isinstance(task, (Pad, PadGradient, Move)) and x.is_cpu and for_device("cpu")[0] == "cpu"
    )
    return cpu.for_any_size(op, args, task, x) if is_native else None


def _native_for(task: Task, x: Tensor) -> Backend | None:
    """The back end to ask for a kernel, if any."""
    padded = Pad, PadGradient, FromPixels, Product
    if not task.reads or (isinstance(task, padded) and task.padding.reaches_other_pole):
        return None
    return for_device("cpu" if x.is_cpu else x.device.type)[1]  # a device is slow to ask


def _first_step(task: Task, x: Tensor) -> Task:
    """No kernel of a splat wraps or mirrors, so such a splat fills the padded image first."""
    return task.into_frame(x.dtype) if isinstance(task, Splat) and task.sums_padding else task


def prepare(task: Task, fallback: Run, x: Tensor, *others: Tensor) -> Run:
    """As a back end's `prepare`, for any device."""
    if isinstance(task, Move) and task.format_id is not None:
        return _ascend("format_cast", x).prepare(task, fallback, x)
    if not (native := _native_for(task, x)):
        return fallback
    run = native.prepare(first := _first_step(task, x), fallback, x, *others)
    if first is task or run is fallback:
        return run
    assert isinstance(task, Splat)
    back = PadGradient(task.padding, shape=task.shape, adds=True)
    frame = torch.empty(first.shape, dtype=first.dtype, device="meta")
    sum_back = native.prepare(back, partial(pad_gradient, back), frame)
    return lambda values, weights: sum_back(run(values, weights)).to(values.dtype)


def explain(op: str, task: Task, x: Tensor, *others: Tensor) -> Explanation | None:
    """As a back end's `explain`, for any device."""
    native = _native_for(task, x)
    return native.explain(op, _first_step(task, x), x, *others) if native else None
