"""Autograd's plumbing. A torch that lacks a required piece fails here, at import, where it could
otherwise give a silently wrong gradient."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .lookup import optional, required

check = required("torch", "_check")
BELOW_AUTOGRAD = required("torch", "_C._after_autograd_keyset")
dispatch_below_autograd = required("torch", "_C._AutoDispatchBelowAutograd")
allow_single_level_function = required(
    "torch._functorch.utils", "enable_single_level_autograd_function"
)
functorch_active = required("torch", "_C._are_functorch_transforms_active")
forward_grad_enabled = required("torch", "_C._is_fwd_grad_enabled")
set_forward_grad_enabled = required("torch.autograd.forward_ad", "_set_fwd_grad_enabled")
_SingleLevelFunction = required("torch.autograd.function", "_SingleLevelFunction")
_DisableAutocast = required("torch", "_C._DisableAutocast")
_compiled_autograd_key = optional("torch.autograd", "Function._compiled_autograd_key")
top_saved_tensors_hooks = optional("torch", "_C._autograd._top_saved_tensors_default_hooks")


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


def without_autocast(function: Callable[..., Tensor], *args: Any) -> Tensor:
    """Call it with autocast off on every device, or some ATen forms would change their dtype."""
    with _DisableAutocast():
        return function(*args)
