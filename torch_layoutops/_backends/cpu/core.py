"""Loads the native kernels, gives them an instruction set and torch's threads, and calls them."""

import ctypes
import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, get_num_threads

from ..._compat.dispatch import empty_on_cpu
from ..._geometry.nests import dense_strides
from ..._geometry.tasks import Task
from ..interface import Run
from .program import PLAN_FORMAT, Program

_ISAS = ("baseline", "avx2", "avx512bw", "avx512")  # in rising order
_OMP_PAUSE_SOFT = 1

kernels: Any = None  # these are set once `load` has returned True
isa = ""
is_amd = False


def _torch_openmp(*names: str) -> list[Any]:
    """Functions of the OpenMP runtime that torch's own kernels call, or none.

    Linking OpenMP ourselves would start a second pool wherever torch's wheel renames its runtime.
    """
    for path in (Path(torch.__file__).parent / "lib").glob("libtorch_cpu.*"):
        with suppress(AttributeError, OSError):
            library = ctypes.CDLL(str(path), mode=os.RTLD_NOLOAD)
            return [getattr(library, name) for name in names]
    return []


# GNU OpenMP's threads do not survive a fork, and a child would wait for them for ever, in our
# kernels or in torch's. Ending them first lets both processes start their own.
for _pause in _torch_openmp("omp_pause_resource_all"):
    os.register_at_fork(before=partial(_pause, _OMP_PAUSE_SOFT))


def load() -> bool:
    """Or warn why they cannot be had."""
    global kernels, isa, is_amd
    cap = os.environ.get("LAYOUTOPS_CPU_ISA") or _ISAS[-1]
    if cap not in _ISAS:
        raise RuntimeError(f"expected LAYOUTOPS_CPU_ISA to be one of {_ISAS}, but got {cap!r}")
    try:
        kernels = import_module("torch_layoutops._backends.cpu.kernels")
        if getattr(kernels, "PLAN_FORMAT", None) != PLAN_FORMAT:
            raise ImportError("they were built from another version of the source")
    except ImportError as error:
        warnings.warn(
            f"torch_layoutops runs the slower portable path on the CPU, because its native kernels "
            f"did not load from {Path(__file__).parent}: {error}. Reinstall it with a C++17 "
            "compiler; inside a source checkout, use `pip install -e .`.",
            RuntimeWarning,
            stacklevel=2,
        )
        return False
    isa = next(name for name in _ISAS[_ISAS.index(cap) :: -1] if kernels.use_isa(name))
    is_amd = kernels.is_amd()
    if entries := _torch_openmp("GOMP_parallel", "omp_get_thread_num"):  # or else one thread
        kernels.use_threads(*(ctypes.cast(entry, ctypes.c_void_p).value for entry in entries))
    return True


def runner(task: Task, x: Tensor, plan: Callable[[], Program], fill: bytes = b"") -> Run:
    """For an op of several tensors, which has one plan."""
    output = tuple(task.shape), dense_strides(task.shape), task.dtype or x.dtype
    empty_on_cpu(*output)  # a result that is too large fails before it is planned
    encoded = plan().encode()

    def run(x: Tensor, *others: Tensor) -> Tensor:
        out, addresses = empty_on_cpu(*output), map(Tensor.data_ptr, others)
        kernels.run(encoded, x.data_ptr(), out.data_ptr(), fill, get_num_threads(), *addresses)
        return out

    return run
