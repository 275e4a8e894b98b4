"""Notes the calls that reach the drop-ins, so that each can be timed alone."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..._api.stock_calls import why_left
from ..._geometry.checks import Shape
from ..._geometry.nests import reach_elems
from ..._ops.launches import frozen
from ..drop_in.overrides import TAKERS

_TITLES = {  # by how the name of stock's op starts
    "col2im": "fold",
    "im2col": "unfold",
    "pad_circular": "circular pad",
    "reflection": "reflect pad's gradient",
    "replication": "replicate pad's gradient",
    "unfold_backward": "Tensor.unfold's gradient",
}


def _title(op: Any) -> str:
    name = op.name().removeprefix("aten::").lstrip("_")
    return next((title for start, title in _TITLES.items() if name.startswith(start)), name)


@dataclass(frozen=True)
class _Like:
    shape: Shape
    strides: Shape
    dtype: torch.dtype
    device: torch.device

    def tensor(self) -> Tensor:
        cells = reach_elems(self.shape, self.strides)
        flat = torch.ones(cells, dtype=self.dtype, device=self.device)
        return flat.as_strided(self.shape, self.strides).detach()


def _outline(arg: Any) -> Any:
    if isinstance(arg, Tensor):
        return _Like(tuple(arg.shape), arg.stride(), arg.dtype, arg.device)
    return arg


class Call(NamedTuple):
    op: Any
    args: tuple[Any, ...]
    has_our_gradient: bool

    @property
    def name(self) -> str:
        return _title(self.op)

    def again(self, backward: bool) -> Callable[[], object]:
        """Return a function that repeats the call on like tensors, with any gradient of ours."""
        x, *rest = (arg.tensor() if isinstance(arg, _Like) else arg for arg in self.args)
        if not (backward and self.has_our_gradient):
            return partial(self.op, x, *rest)
        grad = torch.ones_like(self.op(x.requires_grad_(), *rest))
        return torch.enable_grad()(lambda: torch.autograd.grad(self.op(x, *rest), x, grad))


class _StockPads(TorchFunctionMode):
    """Notes the pads that never reach the drop-ins, since a user would look for them too."""

    def __init__(self, left: set[tuple[str, str]]) -> None:
        self.left = left

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.pad:
            mode = signature(func).bind(*args, **kwargs or {}).arguments.get("mode", "constant")
            if mode != "circular":
                self.left.add((f"{mode} pad", "stock is as fast"))
        return func(*args, **kwargs or {})


@contextmanager
def noting_calls() -> Iterator[tuple[Counter[Call], set[tuple[str, str]]]]:
    """Gives the calls that are taken, and on leaving, the names of the others with the reasons."""
    taken, left, takers = Counter[Call](), set[tuple[str, str]](), dict(TAKERS)
    refused: dict[tuple[Any, ...], str] = {}

    def noted(op: Any, take: Callable[..., Any], x: Tensor, *args: Any) -> Tensor | None:
        key = op, tuple(map(_outline, frozen((x, *args))))
        if (out := take(x, *args)) is None:
            refused.setdefault(key, why_left(x))
        else:
            refused.pop(key, None)  # at an earlier key of the dispatcher
            taken[Call(*key, out.requires_grad)] += 1
        return out

    TAKERS.update({op: partial(noted, op, take) for op, take in takers.items()})
    try:
        with torch.compiler.set_stance("force_eager"), _StockPads(left):
            yield taken, left
    finally:
        TAKERS.update(takers)
    left.update((_title(op), why) for (op, *_), why in refused.items())
