"""Runs a CPU call that has been seen before straight from its plan.

A kernel flushes the caches, so the Python after it runs at half speed: checking and looking up each
layer again would cost as much as copying a few MiB.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._backends import cpu, for_device
from .._geometry.checks import CACHE_ENTRIES, Shape
from .._tiling.nest import reach_elems
from .._torch_private import empty_strided_cpu


class Launch(NamedTuple):
    """A plan, for tensors of one dtype, shape and strides."""

    choice: object  # for_device()'s result: a new one if the environment was read again
    plan: bytes
    reach_bytes: int  # of the input
    dtype: torch.dtype
    itemsize: int
    shape: Shape  # of the output
    strides: Shape

    def ready(self, x: Tensor) -> bool:
        held_bytes = x.untyped_storage().nbytes() - x.storage_offset() * self.itemsize
        return held_bytes >= self.reach_bytes and self.choice is for_device("cpu")

    def run(self, x: Tensor, args: object) -> Tensor:
        return cpu.run(self.plan, x, empty_strided_cpu(self.shape, self.strides, self.dtype))


Direct = Callable[[Tensor, tuple[Any, ...]], Tensor]
LaunchFor = Callable[[Tensor, tuple[Any, ...]], Launch | None]


def frozen(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Arguments that hash, and that nobody can change."""
    return tuple([tuple(arg) if isinstance(arg, list) else arg for arg in args])


def repeating(
    kernel: Callable[..., Tensor], planner: Callable[..., Any]
) -> tuple[Direct, LaunchFor]:
    """`kernel`, for a dense CPU tensor and frozen arguments of the schema's types, and the launch
    that such a call has left behind.

    `planner` is the same kernel on `cpu.Plans`.
    """

    @lru_cache(CACHE_ENTRIES)
    def slot_for(*signature: object) -> list[Launch | None]:
        """Filled by the caller, since a launch is made from the tensor, which no cache may hold."""
        return [None]

    def prepare(x: Tensor, args: tuple[Any, ...], out: Tensor) -> Launch | None:
        choice = for_device("cpu")
        # A float is a fill value, which a launch does not hold.
        if choice[1] is not cpu or not x.numel() or any(isinstance(arg, float) for arg in args):
            return None
        plan = planner(x, *args)
        if not isinstance(plan, bytes):
            return None
        reach_bytes = reach_elems(x.shape, x.stride()) * x.itemsize
        shape = tuple(out.shape)
        return Launch(choice, plan, reach_bytes, x.dtype, x.itemsize, shape, out.stride())

    def run(x: Tensor, args: tuple[Any, ...]) -> Tensor:
        slot = slot_for(args, x.dtype, x.shape, x.stride())
        if (launch := slot[0]) and launch.ready(x):
            return launch.run(x, args)
        out = kernel(x, *args)
        slot[0] = prepare(x, args, out)
        return out

    return run, lambda x, args: slot_for(args, x.dtype, x.shape, x.stride())[0]
