"""Who is watching a call, and the ways around the dispatcher when nobody is."""

from collections.abc import Callable
from importlib import import_module
from operator import attrgetter
from typing import Any

import torch
from torch import DispatchKey, DispatchKeySet, Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function_unary

from .autograd import functorch_active
from .lookup import optional, required

_keys_of = optional("torch", "_C._dispatch_keys")
_keys_switched_on = optional("torch", "_C._dispatch_tls_local_include_set")
_key_switched_off = optional("torch", "_C._dispatch_tls_is_dispatch_key_excluded")
_profiling_this_thread = optional("torch", "_C._autograd._profiler_enabled")
_profiler, _forward_ad = map(
    import_module, ("torch.autograd.profiler", "torch.autograd.forward_ad")
)
_CAN_TELL = None not in (
    _keys_of,
    _keys_switched_on,
    _key_switched_off,
    _profiling_this_thread,
    optional("torch.autograd.profiler", "_is_profiler_enabled"),
    optional("torch.autograd.forward_ad", "_current_level"),
    optional("torch", "_C.DispatchKeySet.raw_repr"),
)


def _all_but(*names: str) -> int:
    """Return every other dispatch key as bits, which combine far faster than key sets."""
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
    """Whether an op on `x` needs a node in autograd's graph. `x` must be `unwatched`."""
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


# Without the dispatcher, as torch.compile's own code allocates.
empty_on_cpu: Callable[..., Tensor] = optional("torch", "_C._dynamo.guards._empty_strided_cpu") or (
    lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
)


def schema_arguments(op: Any) -> list[torch.Argument]:
    return op._schema.arguments


STOCK_CIRCULAR_PAD = required("torch", "ops.aten._pad_circular").default
# Without this, the drop-ins take no call above BackendSelect.
CAN_RUN_STOCK = hasattr(STOCK_CIRCULAR_PAD, "_op_dk")
address_of = attrgetter("_cdata")  # of a tensor's or a storage's C++ object


def run_stock_at(op: Any, key: DispatchKey, *args: Any) -> Tensor:
    """Run the kernel that one of stock's ops has for this key."""
    return op._op_dk(key, *args)


def npu_option(torch_npu: Any, name: str) -> bytes | None:
    return torch_npu._C._npu_getOption(name)
