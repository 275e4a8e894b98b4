"""Kernels for stock's ops, in the dispatcher, that hand a call to ours while they are switched on.

They sit on keys at which stock has no kernel of its own, so torch prints no warning and another
library's kernels stay where they are:

- At a device's autograd key, for the folds and the circular pad, so that their backward pass is
  ours even after the switch goes off.
- At BackendSelect, the last key before any device's. It is below every mode, so a mode sees stock's
  op while the kernel is ours, and it is still on in inference mode.
- At vmap's key, where stock would take the pad apart.
"""

import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import DispatchKey, DispatchKeySet, Tensor

from ..._api import stock_calls
from ..._compat.compilers import hidden_from_dynamo
from ..._compat.dispatch import CAN_RUN_STOCK, STOCK_CIRCULAR_PAD, run_stock_at

_aten = torch.ops.aten


_FOLDS = {_aten.col2im.default: stock_calls.fold, _aten.im2col.default: stock_calls.unfold}
# Stock's pads in these modes are as fast as a copy, so only their gradients are ours.
_EDGE_PAD_GRADIENTS = {
    getattr(_aten, f"{name}_pad{rank}d_backward").default: partial(
        stock_calls.edge_pad_gradient, mode, rank
    )
    for name, mode in (("reflection", "reflect"), ("replication", "replicate"))
    for rank in (1, 2, 3)
}
TAKERS: dict[Any, Any] = {
    **_FOLDS,
    **_EDGE_PAD_GRADIENTS,
    STOCK_CIRCULAR_PAD: stock_calls.pad,
    _aten.pixel_shuffle.default: stock_calls.pixel_shuffle,
    _aten.pixel_unshuffle.default: stock_calls.pixel_unshuffle,
    _aten.unfold_backward.default: stock_calls.unfold_gradient,
}
_OUR_DEVICES = "CPU", "PrivateUse1"
_OTHER_DEVICES = "CUDA", "XPU", "MPS", "Meta"  # only for the wide pads that stock refuses


class _Thread(threading.local):
    forced: bool | None = None  # overrules `everywhere`


everywhere = False
_thread = _Thread()
_library: Any = None
_needed_for_good = False


def _forcing(on: bool, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    before, _thread.forced = _thread.forced, on
    try:
        return function(*args, **kwargs)
    finally:
        _thread.forced = before


def take(op: Any, *args: Any) -> Tensor | None:
    """Our result for a call of stock's op, or None."""
    if not (everywhere if _thread.forced is None else _thread.forced):
        return None
    return _forcing(False, TAKERS[op], *args)  # the portable path calls stock's ops


def _register(op: Any, key: str, stock: Callable[..., Tensor]) -> None:
    def kernel(keys: DispatchKeySet, *args: Any) -> Tensor:
        out = take(op, *args)
        return stock(op, keys, *args) if out is None else out

    _library.impl(op, hidden_from_dynamo(kernel), key, with_keyset=True)


def _stock_autograd(op: Any, keys: DispatchKeySet, *args: Any) -> Tensor:
    return run_stock_at(op, DispatchKey.Autograd, *args)


def _stock_composite(op: Any, keys: DispatchKeySet, *args: Any) -> Tensor:
    return run_stock_at(op, DispatchKey.CompositeImplicitAutograd, *args)


def _stock_device(op: Any, keys: DispatchKeySet, *args: Any) -> Tensor:
    return op.redispatch(keys.remove(DispatchKey.BackendSelect), *args)


def install() -> None:
    global _library
    if _library is not None:
        return
    _library = torch.library.Library("aten", "IMPL")
    for op in TAKERS:
        _register(op, "BackendSelect", _stock_device)
    if not CAN_RUN_STOCK:  # no way back to stock from the other keys
        return
    for op in _FOLDS:
        for device in _OUR_DEVICES:
            _register(op, f"Autograd{device}", _stock_autograd)
    for key in ("FuncTorchBatched", *(f"Autograd{d}" for d in _OUR_DEVICES + _OTHER_DEVICES)):
        _register(STOCK_CIRCULAR_PAD, key, _stock_composite)


def remove_if_safe() -> None:
    """The dispatcher frees a kernel even as another thread enters it. One that has to stay passes
    each call on to stock, for a few microseconds."""
    global _library
    if not _needed_for_good and len(sys._current_frames()) == 1:
        _library = None  # a library takes its kernels with it


def in_this_thread(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call it with the switch on, for this thread alone."""
    global _needed_for_good
    _needed_for_good = True
    install()
    return _forcing(True, function, *args, **kwargs)
