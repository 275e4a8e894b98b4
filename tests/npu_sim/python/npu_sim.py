"""The emulator as Python sees it. Importable only under tests/npu_sim/run."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

_BASE_FORMATS = (0, 1, 2, 30)
kernels_launched: set[str] = set()


@dataclass
class Counters:
    """In the order of the struct in src/core.h. docs/npu_emulator.md defines each."""

    launches: int = 0
    queued_launches: int = 0
    builtin_ops: int = 0
    read_bytes: int = 0
    written_bytes: int = 0
    line_bytes: int = 0
    busiest_core_bytes: int = 0
    dma_instructions: int = 0
    dma_bytes: int = 0
    vector_instructions: int = 0
    scalar_accesses: int = 0
    cycles: int = 0
    gm_cycles: int = 0
    scalar_cycles: int = 0
    vector_cycles: int = 0
    load_cycles: int = 0
    store_cycles: int = 0

    @property
    def estimated_us(self) -> float:
        """By the cycle model, less the fixed start-up of each launch. It is no timing."""
        return self.cycles / _runtime().npu_sim_gigahertz() / 1e3

    @property
    def bound_by(self) -> str:
        """What is busy for longest: GM itself, or one pipe of some core."""
        pipes = self.scalar_cycles, self.vector_cycles, self.load_cycles, self.store_cycles
        return max(zip((self.gm_cycles, *pipes), ("GM", "S", "V", "MTE2", "MTE3"), strict=True))[1]


def gm_cycles(size_bytes: int) -> float:
    """What so many bytes take at the vendor's measured rate."""
    return size_bytes / _runtime().npu_sim_gm_bytes_per_cycle()


@cache
def _runtime() -> ctypes.CDLL:
    runtime = ctypes.CDLL("libascendcl.so")
    runtime.npu_sim_counters.restype = ctypes.POINTER(ctypes.c_int64)
    runtime.npu_sim_announce.argtypes = [ctypes.c_size_t] * 4 + [ctypes.c_int64]
    runtime.npu_sim_gigahertz.restype = ctypes.c_double
    runtime.npu_sim_gm_bytes_per_cycle.restype = ctypes.c_double
    return runtime


def _totals() -> list[int]:
    import torch

    torch.npu.synchronize()
    return _runtime().npu_sim_counters()[: len(fields(Counters))]


@contextmanager
def counting() -> Iterator[Counters]:
    """Counts the work queued inside the block. The result is filled in when the block ends."""
    counters, before = Counters(), _totals()
    yield counters
    for field, start, end in zip(fields(Counters), before, _totals(), strict=True):
        setattr(counters, field.name, end - start)


def reject_next_launch() -> None:
    """As the runtime does a kernel that it cannot load: `<<<>>>` returns, and nothing runs."""
    _runtime().npu_sim_reject_next_launch()


def leave_an_error() -> None:
    """As any failed call of the runtime does, but on every thread, the task queue's included."""
    _runtime().npu_sim_leave_an_error()


def _extent(x: Any) -> tuple[int, int]:
    import torch
    import torch_npu

    if isinstance(x, torch.UntypedStorage):
        return x.data_ptr(), x.nbytes()
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        if int(torch_npu.get_npu_format(x)) not in _BASE_FORMATS:
            return _extent(x.untyped_storage())
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return x.data_ptr(), (last + 1) * x.itemsize


class _AnnouncingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        bind = module.bind

        def bind_announcing(steps: Any, device: Any) -> Any:
            write = bind(steps, device)
            if not steps:
                raise RuntimeError("npu_sim: never written: the plan has no launch")

            def announce_and_write(src: Any, dst: Any) -> None:
                kernels_launched.update(step.kernel for step in steps)
                _runtime().npu_sim_announce(*_extent(src), *_extent(dst), len(steps))
                try:
                    write(src, dst)
                except BaseException:
                    _runtime().npu_sim_withdraw()
                    raise

            return announce_and_write

        module.bind = bind_announcing


class _RuntimeFinder:
    @staticmethod
    def find_spec(name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != "torch_layoutops._backends.ascend.runtime":
            return None
        spec = PathFinder.find_spec(name, path)
        spec.loader = _AnnouncingLoader(name, spec.origin)
        return spec


def announce_launches() -> None:
    """Have the package's launches tell the emulator where its tensors end, once it is imported.

    Kernels get bare pointers. Wrapping from here keeps the package free of test-only code.
    """
    if "NPU_SIM_DROP_LAUNCHES" not in os.environ:
        sys.meta_path.insert(0, _RuntimeFinder)
