"""The private torch names that the ops use, looked up once.

Autograd's plumbing is required: a torch that lacks a piece fails here, at import, where it could
otherwise give a silently wrong gradient. A name that only buys speed is optional.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from operator import attrgetter
from typing import Any, TypeVar

import torch
from torch import DispatchKey, DispatchKeySet, Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function_unary

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _optional(module: str, name: str) -> Any:
    try:
        return attrgetter(name)(import_module(module))
    except (AttributeError, ImportError):
        return None


def _required(module: str, name: str) -> Any:
    if (found := _optional(module, name)) is None:
        raise ImportError(
            f"torch_layoutops needs {module}.{name}, which torch {torch.__version__} lacks. "
            "Install a torch version that the README lists, or a newer torch_layoutops."
        )
    return found


# Autograd

check = _required("torch", "_check")
BELOW_AUTOGRAD = _required("torch", "_C._after_autograd_keyset")
dispatch_below_autograd = _required("torch", "_C._AutoDispatchBelowAutograd")
allow_single_level_function = _required(
    "torch._functorch.utils", "enable_single_level_autograd_function"
)
functorch_active = _required("torch", "_C._are_functorch_transforms_active")
forward_grad_enabled = _required("torch", "_C._is_fwd_grad_enabled")
set_forward_grad_enabled = _required("torch.autograd.forward_ad", "_set_fwd_grad_enabled")
_SingleLevelFunction = _required("torch.autograd.function", "_SingleLevelFunction")
_DisableAutocast = _required("torch", "_C._DisableAutocast")
_compiled_autograd_key = _optional("torch.autograd", "Function._compiled_autograd_key")
top_saved_tensors_hooks = _optional("torch", "_C._autograd._top_saved_tensors_default_hooks")


def version_of(x: Tensor) -> int:
    """How often it has been changed in place."""
    return x._version


def single_level_function(name: str, *methods: Callable[..., Any]) -> Any:
    """An autograd.Function that leaves torch.func's other levels to the dispatcher."""
    present = filter(None, (*methods, _compiled_autograd_key))
    return type(name, (_SingleLevelFunction,), {m.__name__: staticmethod(m) for m in present})


def as_base(x: Tensor) -> Tensor:
    """Autograd refuses in-place changes to a view, even of a back end's own temporary."""
    return x if x._base is None else x.detach()


def schema_arguments(op: Any) -> list[torch.Argument]:
    return op._schema.arguments


def without_autocast(function: Callable[..., Tensor], *args: Any) -> Tensor:
    """On every device. Autocast would change the dtype inside some of the ATen forms."""
    with _DisableAutocast():
        return function(*args)


# Who is watching

_keys_of = _optional("torch", "_C._dispatch_keys")
_keys_switched_on = _optional("torch", "_C._dispatch_tls_local_include_set")
_key_switched_off = _optional("torch", "_C._dispatch_tls_is_dispatch_key_excluded")
_profiling_this_thread = _optional("torch", "_C._autograd._profiler_enabled")
_profiler, _forward_ad = map(
    import_module, ("torch.autograd.profiler", "torch.autograd.forward_ad")
)
_CAN_TELL = None not in (
    _keys_of,
    _keys_switched_on,
    _key_switched_off,
    _profiling_this_thread,
    _optional("torch.autograd.profiler", "_is_profiler_enabled"),
    _optional("torch.autograd.forward_ad", "_current_level"),
    _optional("torch", "_C.DispatchKeySet.raw_repr"),
)


def _all_but(*names: str) -> int:
    """As bits, which combine far faster than key sets."""
    bits = 0
    for name in names:
        if _CAN_TELL and hasattr(DispatchKey, name):
            bits |= DispatchKeySet(getattr(DispatchKey, name)).raw_repr()
    return ~bits


_ALWAYS_ON = "ADInplaceOrView", "BackendSelect"
_NOT_INERT = _all_but(
    *_ALWAYS_ON,
    *(
        level + device
        for level in ("", "Autograd", "Autocast")
        for device in ("CPU", "PrivateUse1")
    ),
)
_MAY_RECORD = _all_but(
    *_ALWAYS_ON,
    *("FuncTorchDynamicLayerFrontMode", "FuncTorchDynamicLayerBackMode", "FuncTorchVmapMode"),
)
PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def unwatched(x: Any) -> bool:
    """Whether only backward-mode autograd stands between an op on `x` and its kernel.

    The dispatcher visits no key that neither the tensor nor the thread has, and each of those must
    be one at which our ops do nothing. So a mode, transform, tracer or lazy bit fails this test
    without being named, and so will one that torch adds later. The other terms are what torch keeps
    outside the key sets: Dynamo, `__torch_function__`, forward-mode tangents and profilers.
    """
    return (
        not is_dynamo_compiling()
        and type(x) in PLAIN_TYPES
        and _CAN_TELL
        and not (_keys_of(x).raw_repr() | _keys_switched_on().raw_repr()) & _NOT_INERT
        and not has_torch_function_unary(x)
        and _forward_ad._current_level < 0
        and not _profiling_this_thread()
        and not _profiler._is_profiler_enabled
    )


def autograd_records(x: Tensor) -> bool:
    """For an unwatched tensor."""
    return (
        x.requires_grad
        and torch.is_grad_enabled()
        and not _key_switched_off(DispatchKey.AutogradFunctionality)
    )


def only_backward_mode() -> bool:
    """Whether neither torch.func nor forward-mode AD is on."""
    return _CAN_TELL and not functorch_active() and _forward_ad._current_level < 0


def ops_may_be_recorded() -> bool:
    """False only if this thread has nothing but torch.func on, which keeps no list of ops."""
    return not _CAN_TELL or bool(_keys_switched_on().raw_repr() & _MAY_RECORD)


def holds_memory(x: Tensor) -> bool:
    """Whether `x` is real, and what is done to its memory need not show as ops."""
    return (
        not is_dynamo_compiling()
        and type(x) in PLAIN_TYPES
        and not functorch_active()
        and not (_CAN_TELL and ops_may_be_recorded())
    )


def dynamo_backend_name() -> str | None:
    """That of the compilation in progress, if this torch lets it be known."""
    tracer = _optional("torch._dynamo.symbolic_convert", "InstructionTranslator.current_tx")
    try:
        return tracer().output.compiler_fn._compiler_name
    except (AttributeError, TypeError):
        return None


# Compilers

unchecked_index = _optional("torch", "ops.aten._unsafe_index")  # if missing, nothing is fused
unchecked_masked_index = _optional("torch", "ops.aten._unsafe_masked_index")
builtin_pad = _optional("torch", "_C._nn.pad")  # newer Dynamos trace into F.pad, which calls this


def constant_to_dynamo(function: _Function) -> _Function:
    """What torch.compiler.assume_constant_result does, without importing Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@constant_to_dynamo
def show_pads_to_traced_modes() -> bool:
    """Have Dynamo pass `F.pad` to a function mode, as eager code does. Call it from traced code."""
    shown = _optional("torch._dynamo.variables.torch", "get_overridable_functions")
    if shown:
        shown().update((builtin_pad, torch.nn.functional.pad))
    return True


def dynamo_is_running_an_op() -> bool:
    """Whether Dynamo is working out a traced call's result, on fake tensors."""
    current = getattr(sys.modules.get("torch._dynamo.utils"), "get_current_node", None)
    return current is not None and current() is not None


def trace_for_inductor(function: Callable[..., Any], examples: list[Any]) -> Any:
    """A graph module in the ops that Inductor lowers."""
    return import_module("torch._inductor.pattern_matcher").fwd_only(function, examples)


# Speed

# Without the dispatcher, as torch.compile's own code allocates.
empty_on_cpu: Callable[..., Tensor] = _optional(
    "torch", "_C._dynamo.guards._empty_strided_cpu"
) or (lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device="cpu"))

_SKIP = _optional("torch", "_C._dynamo.eval_frame._FrameAction.SKIP")
_Strategy = _optional("torch", "_C._dynamo.eval_frame._FrameExecStrategy")
_set_strategy = _optional("torch", "_C._dynamo.eval_frame.set_code_exec_strategy")


def hidden_from_dynamo(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Keep Dynamo out of a kernel that an uncompiled frame reaches."""
    if None in (_SKIP, _Strategy, _set_strategy):
        return torch.compiler.disable(kernel)  # this imports Dynamo, which takes seconds
    _set_strategy(kernel.__code__, _Strategy(_SKIP, _SKIP))
    return kernel


# Export

# What torch.compile and torch.export pass in place of a plain tensor.
TRACED_TYPES = (
    _optional("torch._subclasses.fake_tensor", "FakeTensor"),
    _optional("torch._subclasses.functional_tensor", "FunctionalTensor"),
)
# The mode under which an exported program is decomposed.
FUNCTIONALIZING_MODE = _optional("torch._subclasses.functional_tensor", "FunctionalTensorMode")
