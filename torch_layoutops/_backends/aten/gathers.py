"""What the fused forms are built from."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import and_
from typing import Any

import torch
from torch import Tensor

MOST_TERMS = 27  # of one sum. Each is code of its own


def assumed(condition: Any) -> bool:
    """For the example's sizes, under a guard. False if the sizes depend on data."""
    return (type(condition) is bool or condition.node.has_hint()) and bool(condition)


def along(count: int, dim: int, dims: int, like: Tensor) -> Tensor:
    """The indices along one of so many dims."""
    return torch.arange(count, device=like.device).view(-1, *[1] * (dims - dim - 1))


def within(index: Tensor, end: int, reach: int) -> Tensor:
    """Whether `0 <= index < end`, for indices nearer to 0 than `reach`.

    Comparing 32-bit lanes is quicker, and worth a guard, which Inductor puts on GPU code too.
    """
    index = index.int() if assumed(reach < 2**31) else index
    return (index >= 0) & (index < end)


def gathered(
    x: Tensor, indices: Sequence[Tensor], masks: Iterable[Tensor | None] = (), fill: Any = 0
) -> Tensor:
    """The last dims of `x` at these indices. Where any mask is false, nothing is read."""
    every = [*[None] * (x.dim() - len(indices)), *indices]
    if not (needed := [mask for mask in masks if mask is not None]):
        return torch.ops.aten._unsafe_index(x, every)
    shape = *x.shape[: -len(indices)], *torch.broadcast_shapes(*(index.shape for index in indices))
    return torch.ops.aten._unsafe_masked_index(x, reduce(and_, needed).expand(shape), every, fill)
