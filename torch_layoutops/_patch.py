"""patch(): points three names in torch.nn.functional at our ops."""

import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function_unary

from . import _drop_in

_lock = threading.Lock()
_handles: set["Patch"] = set()
_stock: dict[str, Callable[..., Tensor]] = {}
# A module imported under a patch may keep a stand-in for good, so each one checks this.
_active = False


def _call_stock(name: str, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    stock = _stock[name]
    # Stock looks itself up by name for __torch_function__, and would hand over our stand-in,
    # which no subclass has in its table.
    if not torch.compiler.is_compiling() and has_torch_function_unary(input):
        return handle_torch_function(stock, (input,), input, *args, **kwargs)
    return stock(input, *args, **kwargs)


def fold(
    input: Tensor,
    output_size: Any,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> Tensor:
    """`F.fold`, as `torch_layoutops.patch()` replaces it."""
    if _active:
        out = _drop_in.fold(input, output_size, kernel_size, dilation, padding, stride)
        if out is not None:
            return out
    return _call_stock(
        "fold", input, output_size, kernel_size, dilation=dilation, padding=padding, stride=stride
    )


def unfold(
    input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    """`F.unfold`, as `torch_layoutops.patch()` replaces it."""
    if _active:
        out = _drop_in.unfold(input, kernel_size, dilation, padding, stride)
        if out is not None:
            return out
    return _call_stock(
        "unfold", input, kernel_size, dilation=dilation, padding=padding, stride=stride
    )


def pad(input: Tensor, pad: Any, mode: str = "constant", value: float | None = None) -> Tensor:
    """`F.pad`, as `torch_layoutops.patch()` replaces it."""
    if mode == "circular" and _active and (value is None or value == 0):
        out = _drop_in.circular_pad(input, pad)
        if out is not None:
            return out
    return _call_stock("pad", input, pad, mode=mode, value=value)


_STAND_INS: dict[str, Any] = {"fold": fold, "unfold": unfold, "pad": pad}
for _name, _stand_in in _STAND_INS.items():
    # torch.jit.script compiles what this returns.
    _stand_in.__prepare_scriptable__ = lambda name=_name: _stock[name]


class Patch:
    """What `patch()` returns. The patch lasts until every handle is undone, in any order."""

    def undo(self) -> None:
        """Give up this handle's hold on the patch. A second call does nothing."""
        global _active
        with _lock:
            if _handles == {self}:
                _active = False
                for name, stock in _stock.items():
                    setattr(F, name, stock)
            _handles.discard(self)

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def patch() -> Patch:
    """Make `F.fold`, `F.unfold` and circular `F.pad` run our ops, in every thread, from now on.

    Call `undo()` on the result, or use it in a `with`. Patches nest. A name bound earlier by
    `from torch.nn.functional import pad` stays stock, as do tensor subclasses.
    """
    global _active
    handle = Patch()
    with _lock:
        if not _handles:
            for name, stand_in in _STAND_INS.items():
                if getattr(F, name) is not stand_in:  # another patcher may have put it back
                    _stock[name] = getattr(F, name)
                setattr(F, name, stand_in)
            _active = True
        _handles.add(handle)
    return handle
