"""Dynamo, Inductor and export. Nothing here imports them, since that takes seconds."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor

from .imports import when_imported
from .lookup import optional

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Names of ops in Inductor's graphs. If one goes, less is fused around it.
UNSAFE_VIEW = "_unsafe_view"
MAX_POOLS = "_low_memory_max_pool_with_offsets", "_low_memory_max_pool2d_with_offsets"
INLINE_INSTEAD = "_torchdynamo_inline"  # an attribute of a function: what Dynamo traces for it

unchecked_index = optional("torch", "ops.aten._unsafe_index")  # if missing, nothing is fused
unchecked_masked_index = optional("torch", "ops.aten._unsafe_masked_index")
builtin_pad = optional("torch", "_C._nn.pad")  # newer Dynamos trace into F.pad, which calls this


def constant_to_dynamo(function: _Function) -> _Function:
    """What torch.compiler.assume_constant_result does, without importing Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@constant_to_dynamo
def show_pads_to_traced_modes() -> bool:
    """Have Dynamo pass `F.pad` to a function mode, as eager code does. Call it from traced code."""
    shown = optional("torch._dynamo.variables.torch", "get_overridable_functions")
    if shown:
        shown().update((builtin_pad, torch.nn.functional.pad))
    return True


def dynamo_is_running_an_op() -> bool:
    """Whether Dynamo is working out a traced call's result, on fake tensors."""
    current = getattr(sys.modules.get("torch._dynamo.utils"), "get_current_node", None)
    return current is not None and current() is not None


def trace_for_inductor(function: Callable[..., Any], examples: list[Any]) -> Any:
    """Trace the function to a graph module, in the ops that Inductor lowers."""
    return import_module("torch._inductor.pattern_matcher").fwd_only(function, examples)


def dynamo_backend_name() -> str | None:
    """Return the back end of the compilation in progress, if this torch lets it be known."""
    tracer = optional("torch._dynamo.symbolic_convert", "InstructionTranslator.current_tx")
    try:
        return tracer().output.compiler_fn._compiler_name
    except (AttributeError, TypeError):
        return None


_SKIP = optional("torch", "_C._dynamo.eval_frame._FrameAction.SKIP")
_Strategy = optional("torch", "_C._dynamo.eval_frame._FrameExecStrategy")
_set_strategy = optional("torch", "_C._dynamo.eval_frame.set_code_exec_strategy")


def hidden_from_dynamo(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Keep Dynamo out of a kernel that an uncompiled frame reaches."""
    if None in (_SKIP, _Strategy, _set_strategy):
        return torch.compiler.disable(kernel)  # this imports Dynamo, which takes seconds
    _set_strategy(kernel.__code__, _Strategy(_SKIP, _SKIP))
    return kernel


# What torch.compile and torch.export pass in place of a plain tensor.
TRACED_TYPES = (
    optional("torch._subclasses.fake_tensor", "FakeTensor"),
    optional("torch._subclasses.functional_tensor", "FunctionalTensor"),
)
# The mode under which an exported program is decomposed.
FUNCTIONALIZING_MODE = optional("torch._subclasses.functional_tensor", "FunctionalTensorMode")


def trace_instead(rules: dict[Any, Callable[..., Tensor | None]]) -> None:
    """Have Dynamo trace each rule in place of that function of torch's, unless it gives None.

    This uses Dynamo's table of call handlers. Without that, compiled code stays stock.
    """

    def add_handlers(variables: ModuleType) -> None:
        def handle(function: Any, tx: Any, *args: Any, **kwargs: Any) -> Any:
            rule = variables.VariableTracker.build(tx, rules[function.value])
            out = tx.inline_user_function_return(rule, list(args), kwargs)
            return None if out.is_python_constant() else out

        with suppress(AttributeError):
            owner = variables.TorchInGraphFunctionVariable
            stock_handlers = owner._get_handlers

            @cache  # the table cannot be built while Dynamo is being imported
            def handlers() -> dict[Any, Any]:
                table = stock_handlers()
                table.update(dict.fromkeys(filter(None, rules), handle))
                return table

            owner._get_handlers = staticmethod(handlers)

    if "torch._dynamo.variables.torch" in sys.modules:  # what it compiled so far knows no rule
        getattr(torch._dynamo, "reset_code_caches", torch.compiler.reset)()
    when_imported("torch._dynamo.variables.torch", add_handlers)
