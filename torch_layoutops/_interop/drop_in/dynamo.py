"""Shows patch() to torch.compile.

Neither Dynamo's guards nor the compile caches on disk can see the dispatcher. So Dynamo traces the
drop-in rules in place of stock's calls: its graph then names our ops, which the caches key on, and
it guards on the switch as on any global that it reads.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ..._api import stock_calls
from ..._compat.compilers import builtin_pad, trace_instead
from . import overrides


def _fold(*args: Any, **kwargs: Any) -> Tensor | None:
    return stock_calls.fold(*args, **kwargs) if overrides.everywhere else None


def _unfold(*args: Any, **kwargs: Any) -> Tensor | None:
    return stock_calls.unfold(*args, **kwargs) if overrides.everywhere else None


def _pad(input: Any, pad: Any, mode: Any = "constant", value: Any = None) -> Tensor | None:
    ours = mode == "circular" and overrides.everywhere  # other modes need no guard
    return stock_calls.pad(input, pad, mode, value) if ours else None


_RULES: dict[Any, Callable[..., Tensor | None]] = {
    stock_calls.as_torch_wrote_it(F, "fold", F.__name__): _fold,
    stock_calls.as_torch_wrote_it(F, "unfold", F.__name__): _unfold,
    stock_calls.as_torch_wrote_it(F, "pad", F.__name__): _pad,
    builtin_pad: _pad,
}


@cache
def follow_patches() -> None:
    trace_instead(_RULES)
