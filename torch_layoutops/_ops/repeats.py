"""Runs a CPU call that has been seen before straight from its plan.

A kernel flushes the caches, so the Python after it runs at half speed: checking and looking up each
layer again would cost as much as copying a few MiB.
"""

from collections.abc import Callable
from functools import lru_cache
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

    @lru_cache(CACHE_ENTRIES)
    def slot_for(*signature: object) -> list[_Launch | None]:
        """Filled by the caller, since a launch is made from the tensor, which no cache may hold."""
        return [None]

    def prepare(x: Tensor, args: tuple[Any, ...], out: Tensor) -> _Launch | None:
        choice = for_device("cpu")
        # A float is a fill value, which a launch does not hold.
        if choice[1] is not cpu or not x.numel() or any(isinstance(arg, float) for arg in args):
            return None
        plan = planner(x, *args)
        if not isinstance(plan, bytes):
            return None
        reach_bytes = reach_elems(x.shape, x.stride()) * x.itemsize
        return _Launch(choice, plan, reach_bytes, x.itemsize, tuple(out.shape), out.stride())

    def run(x: Tensor, args: tuple[Any, ...]) -> Tensor:
        dtype = x.dtype
        slot = slot_for(args, dtype, x.shape, x.stride())
        if launch := slot[0]:
            choice, plan, reach_bytes, itemsize, shape, strides = launch
            held_bytes = x.untyped_storage().nbytes() - x.storage_offset() * itemsize
            if choice is for_device("cpu") and held_bytes >= reach_bytes:
                return cpu.run(plan, x, empty_strided_cpu(shape, strides, dtype))
        out = kernel(x, *args)
        slot[0] = prepare(x, args, out)
        return out

    return run
