"""The native CPU back end: plans a call, then hands the plan and two pointers to C++.

A new shape starts on a plain plan, and earns a tuned one by its size or by coming back.
"""

import ctypes
from collections import deque
from functools import cache, partial
from math import prod
from typing import Any, ClassVar

import torch
from torch import Tensor, contiguous_format, get_num_threads

from ..._compat.dispatch import empty_on_cpu
from ..._geometry.checks import Shape, ceil_div
from ..._geometry.nests import channels_last_order, dense_strides, reach_elems
from ..._geometry.tasks import Fold, FromPlanes, Product, Task
from ..interface import Explanation, Resize, Run
from . import core, products, tuning
from .core import load as load
from .job import Job
from .lower.element import Element
from .plain.any_size import filler
from .plain.resizing import resizing_program
from .program import FILL_BYTES, Number
from .strategies import STRATEGIES, tuned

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
_EXACT_NUMBERS = {
    torch.int8: Number.EXACT_I8,
    torch.uint8: Number.EXACT_U8,
    torch.int16: Number.EXACT_I16,
    torch.uint16: Number.EXACT_U16,
    torch.int32: Number.EXACT_I32,
    torch.uint32: Number.EXACT_U32,
    torch.int64: Number.EXACT_I32,  # these two have no wider type, so no plan takes them
    torch.uint64: Number.EXACT_U32,
}
_ZEROS = bytes(FILL_BYTES)


def has_kernel(dtype: torch.dtype, adds: bool) -> bool:
    return not adds or dtype in _NUMBERS


@cache
def _element(dtype: torch.dtype, isa: str) -> Element:
    tables = isa == "avx512" or (isa == "avx512bw" and dtype.itemsize > 1)
    return Element(dtype.itemsize, _NUMBERS.get(dtype, Number.U8), tables)


def job_for(task: Task, x: Tensor) -> Job[Task]:
    element, strides = _element(task.dtype or x.dtype, core.isa), x.stride()
    if isinstance(task, Fold) and task.windows.mean and x.dtype in _EXACT_NUMBERS:
        element = element._replace(number=_EXACT_NUMBERS[x.dtype])
    size, cells = x.itemsize, x.numel()
    reach = cells if x.is_contiguous() else reach_elems(x.shape, strides)
    written = prod(task.shape) * element.size_bytes
    return Job(task, strides, element, reach * size, written, cells * size + written)


def _repeated(cell: Tensor, size_bytes: int) -> bytes:
    return ctypes.string_at(cell.data_ptr(), cell.itemsize) * (size_bytes // cell.itemsize)


def earning_call(job: Job[Task]) -> int:
    """The number of the call that makes a tuned plan."""
    return ceil_div(tuning.EARNING_BYTES, max(job.traffic_bytes, tuning.LEAST_CALL_BYTES)) or 1


class _Prepared:
    """A call and its current plan. There is no lock, since two threads may safely both tune."""

    __slots__ = ("calls_left", "encoded", "fallback", "fill", "job", "output")
    held: ClassVar[deque[tuple["_Prepared", int]]] = deque()  # tuned plans, the oldest first
    held_bytes = 0

    def __init__(self, task: Task, fallback: Run, x: Tensor) -> None:
        shape, self.fallback, self.job, self.fill = task.shape, fallback, job_for(task, x), _ZEROS
        order = None if task.layout is contiguous_format else channels_last_order(len(shape))
        self.output = tuple(shape), dense_strides(shape, order), task.dtype or x.dtype
        if task.fill is not None:
            self.fill = _repeated(task.fill, FILL_BYTES)
        self.encoded: bytes | None = None
        self.calls_left = earning_call(self.job)

    def run(self, x: Tensor) -> Tensor:
        # Allocating first makes a result that is too large for memory fail before it is planned.
        out, encoded = empty_on_cpu(*self.output), self.encoded
        if self.calls_left > 0 or encoded is None:
            encoded = self._planned()
        if not encoded:
            del out
            return self.fallback(x)
        core.kernels.run(encoded, x.data_ptr(), out.data_ptr(), self.fill, get_num_threads())
        return out

    def _planned(self) -> bytes:
        """Return the encoded plan for this call, which is empty where no strategy applies."""
        self.calls_left -= 1
        if self.calls_left > 0:
            if encoded := self.encoded:
                return encoded
            plain: Any = STRATEGIES[type(self.job.task)][-1].plan(self.job)
            if plain is not None:
                self.encoded = encoded = plain.encode()
                return encoded
        self.encoded = encoded = tuned(self.job).encoded
        self.calls_left, size = 0, len(encoded) + 2 * tuning.KIB  # with the call that it keeps
        _Prepared.held.append((self, size))
        _Prepared.held_bytes += size
        while _Prepared.held_bytes > tuning.MOST_HELD_BYTES and _Prepared.held:
            oldest, size = _Prepared.held.popleft()
            _Prepared.held_bytes -= size
            oldest.calls_left, oldest.encoded = earning_call(oldest.job), None
        return encoded


def _run_once(shape: Shape, strides: Shape, encoded: bytes, x: Tensor) -> Tensor:
    out = empty_on_cpu(shape, strides, x.dtype)
    core.kernels.run(encoded, x.data_ptr(), out.data_ptr(), _ZEROS, get_num_threads())
    return out


def for_any_size(op: str, args: tuple[Any, ...], task: Task, x: Tensor) -> Resize | None:
    fill = has_kernel(x.dtype, task.adds) and filler(op, args, task, _element(x.dtype, core.isa))
    if not fill:
        return None
    return lambda shape, cells: (found := fill(shape, cells)) and partial(_run_once, *found)


def _takes(task: Task, x: Tensor) -> bool:
    return type(task) in STRATEGIES and has_kernel(x.dtype, task.adds)


def prepare(task: Task, fallback: Run, x: Tensor, *others: Tensor) -> Run:
    if isinstance(task, Product) and products.has_plan(task):
        element = _element(x.dtype, core.isa)
        return core.runner(task, x, lambda: products.program_for(task, element, x, *others))
    if isinstance(task, FromPlanes) and (element := _element(task.dtype, core.isa)).trained:
        fill = b"".join(_repeated(cell, 4) for cell in task.fills).ljust(FILL_BYTES)
        return core.runner(task, x, lambda: resizing_program(task, element, (x, *others)), fill)
    return _Prepared(task, fallback, x).run if _takes(task, x) else fallback


def explain(op: str, task: Task, x: Tensor, *others: Tensor) -> Explanation | None:
    if isinstance(task, Product) and products.has_plan(task):
        plan = str(products.program_for(task, _element(x.dtype, core.isa), x, *others))
        return Explanation(op, "cpu", "staged_products", "it is the only strategy", plan=plan)
    if isinstance(task, FromPlanes) and _element(task.dtype, core.isa).trained:
        return Explanation(op, "cpu", "resized_rows", "it is the only strategy")
    if not _takes(task, x):
        return None
    job, plain = job_for(task, x), STRATEGIES[type(task)][-1]
    passed_over, strategy, program, _encoded = tuned(job)
    if strategy is None:
        return Explanation(op, "portable", "ATen calls", "no strategy applies", passed_over)
    calls = 0 if strategy is plain or plain.plan(job) is None else earning_call(job) - 1
    reason = f"it applies when {strategy.when}"
    return Explanation(op, "cpu", strategy.name, reason, passed_over, calls, str(program))
