"""Runs a CPU call that has been seen before straight from its plan.

A kernel flushes the caches, so the Python after it runs at half speed: checking and looking up each
layer again would cost as much as copying a few MiB.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from .._backends import cpu, for_device
from .._geometry.checks import CACHE_ENTRIES, Shape
from .._tiling.nest import reach_elems
from .._torch_private import empty_strided_cpu


class _Launch(NamedTuple):
    choice: object  # for_device()'s result: a new one if the environment was read again
    plan: bytes
    reach_bytes: int  # of the input
    itemsize: int
    shape: Shape  # of the output
    strides: Shape


def frozen(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Arguments that hash, and that nobody can change."""
    return tuple([tuple(arg) if isinstance(arg, list) else arg for arg in args])


def repeating(
    kernel: Callable[..., Tensor], planner: Callable[..., Any]
) -> Callable[[Tensor, tuple[Any, ...]], Tensor]:
    """`kernel`, for a dense CPU tensor and frozen arguments of the schema's types.

    `planner` is the same kernel on `cpu.Plans`.
    """
    launches: dict[Any, _Launch] = {}

    def first(key: Any, x: Tensor, args: tuple[Any, ...]) -> Tensor:
        out, choice = kernel(x, *args), for_device("cpu")
        # A float is a fill value, which a launch does not hold.
        if choice[1] is cpu and x.numel() and not any(isinstance(arg, float) for arg in args):
            plan = planner(x, *args)
            if isinstance(plan, bytes):
                if len(launches) >= CACHE_ENTRIES:
                    launches.clear()  # unlike dropping one entry, this is safe among threads
                reach_bytes = reach_elems(x.shape, x.stride()) * x.itemsize
                launches[key] = _Launch(
                    choice, plan, reach_bytes, x.itemsize, tuple(out.shape), out.stride()
                )
        return out

    def run(x: Tensor, args: tuple[Any, ...]) -> Tensor:
        dtype = x.dtype
        launch = launches.get(key := (args, dtype, x.shape, x.stride()))
        if launch is None:
            return first(key, x, args)
        choice, plan, reach_bytes, itemsize, shape, strides = launch
        held_bytes = x.untyped_storage().nbytes() - x.storage_offset() * itemsize
        if choice is not for_device("cpu") or held_bytes < reach_bytes:
            return first(key, x, args)
        return cpu.run(plan, x, empty_strided_cpu(shape, strides, dtype))

    return run
