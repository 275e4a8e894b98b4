"""Every private torch name that the package needs, looked up once.

A torch that lacks one fails here, at import: a missing piece of the autograd plumbing could
otherwise show up as a silently wrong gradient.
"""

from collections.abc import Callable
from functools import partial, reduce
from importlib import import_module
from operator import attrgetter, or_
from typing import Any

import torch


def _private(module: str, name: str) -> Any:
    try:
        return attrgetter(name)(import_module(module))
    except (AttributeError, ImportError) as error:
        raise ImportError(
            f"torch_layoutops needs {module}.{name}, which torch {torch.__version__} lacks. "
            "Install a torch version that the README lists, or a newer torch_layoutops."
        ) from error


check = _private("torch", "_check")

BELOW_AUTOGRAD = _private("torch", "_C._after_autograd_keyset")
BELOW_AUTOGRAD_BITS: int = BELOW_AUTOGRAD.raw_repr()  # ints combine far faster than key sets
PLAIN_CPU: int = _private("torch", "_C.DispatchKeySet")(
    _private("torch", "_C.DispatchKey.CPU")
).raw_repr()
dispatch_below_autograd = _private("torch", "_C._AutoDispatchBelowAutograd")

_keys_of = _private("torch", "_C._dispatch_keys")
_keys_switched_on = _private("torch", "_C._dispatch_tls_local_include_set")
_overridden = _private("torch", "_C._has_torch_function_unary")
_profiling = _private("torch", "_C._autograd._profiler_enabled")
_NOT_INERT = ~reduce(
    or_,
    (
        _private("torch", "_C.DispatchKeySet")(
            _private("torch", f"_C.DispatchKey.{name}")
        ).raw_repr()
        for name in ("CPU", "AutogradCPU", "AutocastCPU", "ADInplaceOrView", "BackendSelect")
    ),
)


def unobserved_cpu(x: torch.Tensor) -> bool:
    """Whether the dispatcher has nothing but autograd between an op on `x` and its CPU kernel.

    Every mode, transform, tracer and lazy bit shows up as a dispatch key.
    """
    keys = _keys_of(x).raw_repr() | _keys_switched_on().raw_repr()
    return not (keys & _NOT_INERT or _overridden(x) or _profiling())


autograd_excluded = partial(
    _private("torch", "_C._dispatch_tls_is_dispatch_key_excluded"),
    _private("torch", "_C.DispatchKey.AutogradFunctionality"),
)
_SingleLevelFunction = _private("torch.autograd.function", "_SingleLevelFunction")
_compiled_autograd_key = _private("torch.autograd", "Function._compiled_autograd_key")


def single_level_function(name: str, *methods: Callable[..., Any]) -> Any:
    """An autograd.Function that leaves torch.func's other levels to the dispatcher."""
    members = {
        method.__name__: staticmethod(method) for method in (*methods, _compiled_autograd_key)
    }
    return type(name, (_SingleLevelFunction,), members)


allow_single_level_function = _private(
    "torch._functorch.utils", "enable_single_level_autograd_function"
)
functorch_active = _private("torch", "_C._are_functorch_transforms_active")
forward_grad_enabled = _private("torch", "_C._is_fwd_grad_enabled")
set_forward_grad_enabled = _private("torch.autograd.forward_ad", "_set_fwd_grad_enabled")

# empty_strided on the CPU without the dispatcher, as torch.compile's own code allocates.
empty_strided_cpu = _private("torch", "_C._dynamo.guards._empty_strided_cpu")

_forward_ad: Any = import_module("torch.autograd.forward_ad")
_private("torch.autograd.forward_ad", "_current_level")


def dual_level_open() -> bool:
    return _forward_ad._current_level >= 0


_TensorGuards = _private("torch", "_C._dynamo.guards.TensorGuards")


def guard_like(x: torch.Tensor) -> Callable[[torch.Tensor], bool]:
    """A test for the same type, dtype, sizes, strides and requires_grad, and the same dispatch keys
    once the thread's own are applied. It does not hold `x`, and must be given only tensors that
    have sizes and strides."""
    return _TensorGuards(x, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


def guards_suffice(x: torch.Tensor) -> bool:
    """Whether `x` is on the CPU, and nothing is going on that such a test is blind to."""
    return not (_overridden(x) or _profiling() or dual_level_open()) and x.is_cpu


_SKIP = _private("torch", "_C._dynamo.eval_frame._FrameAction.SKIP")
_SKIP_RECURSIVELY = _private("torch", "_C._dynamo.eval_frame._FrameExecStrategy")(_SKIP, _SKIP)
_set_code_exec_strategy = _private("torch", "_C._dynamo.eval_frame.set_code_exec_strategy")


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """Keep Dynamo out of a kernel that an uncompiled frame reaches through the dispatcher.

    torch.compiler.disable would do, but it imports Dynamo, which takes seconds.
    """
    _set_code_exec_strategy(function.__code__, _SKIP_RECURSIVELY)


# What torch.compile and torch.export pass in place of a plain tensor.
TRACED_TENSOR_TYPES = (
    _private("torch._subclasses.fake_tensor", "FakeTensor"),
    _private("torch._subclasses.functional_tensor", "FunctionalTensor"),
)


def trailing_defaults(op: Any) -> dict[str, Any]:
    """The names of an op's arguments after its tensor, with their defaults (None for none)."""
    return {argument.name: argument.default_value for argument in op._schema.arguments[1:]}
