"""What a bug report needs to say about the machine."""

import os
import platform
import warnings
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec

import torch

from .. import __version__, _backends
from .._backends import cpu

_VARIABLES = ("LAYOUTOPS_", "TASK_QUEUE_ENABLE", "ASCEND_LAUNCH_BLOCKING", "INF_NAN_MODE_")


def devices() -> Iterator[torch.device]:
    if find_spec("torch_npu"):
        import_module("torch_npu")
    for kind in ("cpu", "npu", "cuda", "xpu", "mps"):
        module = getattr(torch, kind, None)
        if module is not None and module.is_available():
            yield torch.device(kind)


def versions() -> Iterator[str]:
    yield f"torch_layoutops {__version__}"
    yield f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    yield f"torch {torch.__version__}, {torch.get_num_threads()} threads"
    if find_spec("torch_npu"):
        torch_npu = import_module("torch_npu")
        cann = torch_npu.utils.get_cann_version("CANN")
        yield f"torch_npu {torch_npu.__version__}, CANN {cann or 'of an unknown version'}"
    yield from (f"{k}={v}" for k, v in sorted(os.environ.items()) if k.startswith(_VARIABLES))


def describe(device: torch.device) -> str:
    """Its chip and back end, and why that is not the native one."""
    with warnings.catch_warnings(record=True) as causes:
        warnings.simplefilter("always")
        backend = _backends.for_device(device.type)[0]
    parts = [f"{device}: back end '{backend}'"]
    if backend == "cpu":
        parts.append(f"instruction set {cpu.core.isa}")
    if device.type == "cuda":
        parts.append(torch.cuda.get_device_name(device))
    if backend == "triton":
        parts.append(f"Triton {import_module('triton').__version__}")
    if device.type == "npu":
        chip = import_module("torch_npu").npu.get_device_properties(device)
        parts.append(f"{chip.name} with {chip.vector_core_num} vector cores")
    return "\n".join([", ".join(parts), *(str(cause.message) for cause in causes)])
