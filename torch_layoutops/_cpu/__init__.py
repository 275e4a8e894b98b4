"""The native CPU back end: plans a call once, then hands the plan and two pointers to C++."""

import ctypes
import os
import warnings
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import _portable
from .._blank import allocate
from .._geometry.padding import Padding
from .._task import Run, Task
from .._torch_private import cpu_allocator
from . import plan as planners
from .plan import Element, Number, Program

_ISAS = ("baseline", "avx2", "avx512bw", "avx512")  # in rising order
_FILL_BYTES = 32
_OMP_PAUSE_SOFT = 1
# A pad has about 3 ** dims pieces. Past this many dims, planning would cost more than it saves.
_MAX_PADDED_DIMS = 6

_NUMBERS = {
    torch.bool: Number.BOOL,
    torch.float16: Number.F16,
    torch.bfloat16: Number.BF16,
    torch.float32: Number.F32,
    torch.float64: Number.F64,
    torch.complex32: Number.F16,
    torch.complex64: Number.F32,
    torch.complex128: Number.F64,
    **dict.fromkeys((torch.int8, torch.uint8), Number.U8),
    **dict.fromkeys((torch.int16, torch.uint16), Number.U16),
    **dict.fromkeys((torch.int32, torch.uint32), Number.U32),
    **dict.fromkeys((torch.int64, torch.uint64), Number.U64),
}

_PLANNERS: dict[str, Any] = {
    "col2im": planners.plan_col2im,
    "im2col": planners.plan_im2col,
    "pad": planners.plan_pad,
    "pad_backward": planners.plan_pad_backward,
    "reorder": planners.plan_reorder,
}

_core: Any = None
_isa = ""


def _torch_openmp(*names: str) -> list[Any]:
    """Functions of the OpenMP runtime that torch's own kernels call, or none.

    Linking OpenMP ourselves would start a second pool wherever torch's wheel renames its runtime.
    """
    for path in (Path(torch.__file__).parent / "lib").glob("libtorch_cpu.*"):
        with suppress(AttributeError, OSError):
            library = ctypes.CDLL(str(path), mode=os.RTLD_NOLOAD)
            return [getattr(library, name) for name in names]
    return []


def _share_torch_threads() -> None:
    """Without them, the kernels use one thread."""
    if entries := _torch_openmp("GOMP_parallel", "omp_get_thread_num"):
        _core.use_threads(*(ctypes.cast(entry, ctypes.c_void_p).value for entry in entries))


# GNU OpenMP's threads do not survive a fork, and a child would wait for them for ever, in our
# kernels or in torch's. Ending them first lets both processes start their own.
for _pause in _torch_openmp("omp_pause_resource_all"):
    os.register_at_fork(before=partial(_pause, _OMP_PAUSE_SOFT))


def available() -> bool:
    """Load the kernels and choose their instruction set, or warn why they cannot be had."""
    global _core, _isa
    cap = os.environ.get("LAYOUTOPS_CPU_ISA") or _ISAS[-1]
    if cap not in _ISAS:
        raise RuntimeError(f"expected LAYOUTOPS_CPU_ISA to be one of {_ISAS}, but got {cap!r}")
    try:
        _core = import_module("torch_layoutops._cpu.kernels")
        if getattr(_core, "PLAN_FORMAT", None) != planners.PLAN_FORMAT:
            raise ImportError("they were built from another version of the source")
    except ImportError as error:
        warnings.warn(
            f"torch_layoutops runs the slower portable path on the CPU, because its native kernels "
            f"did not load from {Path(__file__).parents[1]}: {error}. Reinstall it with a C++17 "
            "compiler; inside a source checkout, use `pip install -e .`.",
            RuntimeWarning,
            stacklevel=2,
        )
        return False
    _isa = next(name for name in _ISAS[_ISAS.index(cap) :: -1] if _core.use_isa(name))
    _share_torch_threads()
    return True


def isa() -> str:
    """The instruction set in use, once `available()` has returned True."""
    return _isa


def has_kernel(dtype: torch.dtype, adds: bool) -> bool:
    return not adds or dtype in _NUMBERS


def _too_many_dims(padding: Padding) -> bool:
    return sum(not a.size == a.kept == a.padded for a in padding.axes) > _MAX_PADDED_DIMS


def _program(task: Task, x: Tensor) -> Program | None:
    """None for a call that the portable path takes."""
    if not has_kernel(x.dtype, task.adds):
        return None
    tables = _isa == "avx512" or (_isa == "avx512bw" and x.itemsize > 1)
    element = Element(x.itemsize, _NUMBERS.get(x.dtype, Number.U8), tables)
    geometry = task.args[0]
    plan = partial(_PLANNERS[task.function], geometry, x.stride(), element)
    if not isinstance(geometry, Padding):
        return plan()
    return None if _too_many_dims(geometry) else plan(task.layout is not torch.contiguous_format)


def _fill_bytes(task: Task) -> bytes:
    fill = task.args[1] if task.function == "pad" else None
    cell = b"\0" if fill is None else ctypes.string_at(fill.data_ptr(), fill.itemsize)
    return cell * (_FILL_BYTES // len(cell))


def prepare(task: Task, x: Tensor) -> Run:
    # Allocating first makes a result that is too large for memory fail before it is planned.
    new_output = cpu_allocator(allocate(x, task.shape, task.layout))
    if (program := _program(task, x)) is None:
        return partial(task.run_on, _portable)
    plan, fill = program.encode(), _fill_bytes(task)

    def run(x: Tensor) -> Tensor:
        out = new_output()
        _core.run(plan, x.data_ptr(), out.data_ptr(), fill, torch.get_num_threads())
        return out

    return run
