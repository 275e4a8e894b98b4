"""The Triton back end, for CUDA and ROCm tensors. Only `load` imports Triton."""

import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from ..._geometry.products import DTYPES
from ..._geometry.tasks import Fold, Pad, PadGradient, Task, Unfold
from ..aten.blank import allocator, uninitialised
from ..aten.dtypes import SIGNED
from ..interface import Explanation, Run

_LEAST_VERSION = 3, 6
_LEAST_CAPABILITY = 8, 0  # the oldest NVIDIA GPUs that Triton supports


def load() -> bool:
    if not find_spec("triton"):
        return False
    triton = import_module("triton")
    if tuple(map(int, triton.__version__.split(".")[:2])) < _LEAST_VERSION:
        return False
    try:
        if not triton.knobs.runtime.interpret:
            triton.runtime.driver.active.get_current_target()  # this needs a C compiler
    except Exception as error:
        warnings.warn(f"Triton does not run, so the ops take ATen calls: {error}", stacklevel=2)
        return False
    return True


def has_kernel(dtype: torch.dtype, adds: bool) -> bool:
    """The drop-ins take an op only once a timing on a GPU shows that ours wins."""
    return False


def _launches(task: Task, *tensors: Tensor) -> list[Any]:
    """Plan a call's launches. There are none if it has no kernel."""
    from .launch import TooLarge
    from .plans import PLANNERS

    x = tensors[0]
    if x.is_cuda and torch.cuda.get_device_capability(x.device) < _LEAST_CAPABILITY:
        return []
    if type(task) not in PLANNERS or not (x.dtype in DTYPES if task.adds else x.itemsize in SIGNED):
        return []
    if isinstance(task, (Pad, PadGradient)) and not task.padding.axes:
        return []
    if isinstance(task, Unfold) and task.windows.mean:
        return []
    out = uninitialised(task, x.new_empty(0, device="meta"))
    try:
        return PLANNERS[type(task)](task, out, *tensors)
    except TooLarge:
        return []


def prepare(task: Task, fallback: Run, *tensors: Tensor) -> Run:
    if not (launches := _launches(task, *tensors)):
        return fallback
    allocate = allocator(task.shape, task.layout, task.dtype)

    def run(*inputs: Tensor) -> Tensor:
        out = allocate(inputs[0])
        given = [out, *inputs, *inputs * isinstance(task, Fold)]  # a fold reads no weights
        if not task.adds:
            given = [x.detach().view(SIGNED[x.itemsize]) for x in given]
        with torch.cuda.device_of(out):
            for each in launches:
                each(*given)
        return out

    return run


def explain(op: str, task: Task, *tensors: Tensor) -> Explanation | None:
    if not (launches := _launches(task, *tensors)):
        return None
    return Explanation(op, "triton", launches[0].kernel.__name__, "it is the op's only kernel")
