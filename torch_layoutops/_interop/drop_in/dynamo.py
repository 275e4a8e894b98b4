"""Shows patch() to torch.compile.

Neither Dynamo's guards nor the compile caches on disk can see the dispatcher. So Dynamo traces the
drop-in rules in place of stock's calls: its graph then names our ops, which the caches key on, and
it guards on the switch as on any global that it reads.

This uses Dynamo's private table of call handlers. Without it, compiled code stays stock.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._api import stock_calls
from ..._compat.imports import when_imported
from ..._compat.names import builtin_pad
from . import overrides

_VARIABLES = "torch._dynamo.variables.torch"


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


def _add_handlers(variables: ModuleType) -> None:
    def handle(function: Any, tx: Any, *args: Any, **kwargs: Any) -> Any:
        rule = variables.VariableTracker.build(tx, _RULES[function.value])
        out = tx.inline_user_function_return(rule, list(args), kwargs)
        return None if out.is_python_constant() else out

    with suppress(AttributeError):
        owner = variables.TorchInGraphFunctionVariable
        stock_handlers = owner._get_handlers

        @cache  # the table cannot be built while Dynamo is being imported
        def handlers() -> dict[Any, Any]:
            table = stock_handlers()
            table.update(dict.fromkeys(filter(None, _RULES), handle))
            return table

        owner._get_handlers = staticmethod(handlers)


@cache
def follow_patches() -> None:
    if _VARIABLES in sys.modules:  # what was compiled until now has no guard on the switch
        getattr(torch._dynamo, "reset_code_caches", torch.compiler.reset)()
    when_imported(_VARIABLES, _add_handlers)
