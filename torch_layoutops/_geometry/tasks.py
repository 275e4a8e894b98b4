"""What an op hands to a back end."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .checks import Shape

Run = Callable[..., Tensor]  # of the input; a format_cast's also takes a tensor to refill
# From another contiguous input's shape and number of cells to its run, where that is quick to find.
Resize = Callable[[Shape, int], Run | None]


class Task(NamedTuple):
    """A checked call. Its input may have any strides, and its result is a fresh tensor.

    | `function` | `args` |
    |---|---|
    | `col2im`, `im2col` | a `Windows` |
    | `pad` | a `Padding`, the fill as a 0-d CPU tensor or None, and `layout` |
    | `pad_backward` | a `Padding` and `layout` |
    | `reorder` | a `Reorder` |
    | `from_pixels` | a `Pixels`, and a fill as `pad`'s |
    """

    function: str
    args: tuple[Any, ...]
    reads: bool  # False if the result is empty, or all fill
    adds: bool
    shape: Shape  # of the result
    layout: torch.memory_format = torch.contiguous_format
    format_id: int | None = None  # for a result that torch_npu's tag is to describe
    dtype: torch.dtype | None = None  # of the result, unless it is the input's

    def run_on(self, functions: Any, x: Tensor) -> Tensor:
        """`functions` is a module that has those functions."""
        from .._backends.aten import blank

        out = getattr(functions if self.reads else blank, self.function)(x, *self.args)
        # Autograd refuses in-place changes to a view, even of a back end's own temporary.
        return out if out._base is None else out.detach()
