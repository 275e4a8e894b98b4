"""convert(): gives modules a class that runs our ops, and leaves their state alone.

The new class puts an override just above the stock class. For `class Mine(nn.Conv2d)` the order is
Mine, _Conv2d, nn.Conv2d, so Mine's own methods still win, and their super() calls reach ours.
"""

import copyreg
from types import FunctionType
from typing import Any, SupportsIndex, TypeVar
from weakref import WeakValueDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize

from . import _arguments as arguments
from . import _drop_in
from .nn import _Twin

_Model = TypeVar("_Model", bound=nn.Module)


def _for_torchscript(method: Any) -> Any:
    """A copy of a stock method under a second name, since TorchScript has no super().

    TorchScript compiles only the first branch of each override below, so its files hold stock ops.
    """
    name = "_stock_" + method.__name__.lstrip("_")
    copy = FunctionType(method.__code__, method.__globals__, name, closure=method.__closure__)
    copy.__annotations__ = method.__annotations__
    return copy


class _Fold(nn.Fold):
    _stock_forward = _for_torchscript(nn.Fold.forward)

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return self._stock_forward(input)
        out = _drop_in.fold(
            input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride
        )
        return super().forward(input) if out is None else out


class _Unfold(nn.Unfold):
    _stock_forward = _for_torchscript(nn.Unfold.forward)

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return self._stock_forward(input)
        out = _drop_in.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)
        return super().forward(input) if out is None else out


def _pad_override(stock: Any) -> type:
    class _CircularPad(stock):  # type: ignore[misc]
        _stock_forward = _for_torchscript(stock.forward)

        def forward(self, input: Tensor) -> Tensor:
            if torch.jit.is_scripting():
                return self._stock_forward(input)
            self._check_input_dim(input)
            out = _drop_in.circular_pad(input, self.padding)
            return super().forward(input) if out is None else out

    return _CircularPad


def _conv_override(stock: Any, name: str) -> type:
    class _Conv(stock):  # type: ignore[misc]
        _stock_conv_forward = _for_torchscript(stock._conv_forward)

        def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
            if torch.jit.is_scripting():
                return self._stock_conv_forward(input, weight, bias)
            if self.padding_mode == "circular":  # tools flip this between calls
                padded = _drop_in.conv_input(input, weight, self._reversed_padding_repeated_twice)
                if padded is not None:
                    conv = getattr(F, name)
                    return conv(padded, weight, bias, self.stride, 0, self.dilation, self.groups)
            return super()._conv_forward(input, weight, bias)

    return _Conv


_CONVS = {nn.Conv1d: "conv1d", nn.Conv2d: "conv2d", nn.Conv3d: "conv3d"}
_OVERRIDES: dict[type, type] = {
    nn.Fold: _Fold,
    nn.Unfold: _Unfold,
    **{pad: _pad_override(pad) for pad in (nn.CircularPad1d, nn.CircularPad2d, nn.CircularPad3d)},
    **{conv: _conv_override(conv, name) for conv, name in _CONVS.items()},
}
_classes: WeakValueDictionary[type, type] = WeakValueDictionary()


def _converted_class(original: type) -> type:
    """The class that instances of `original` get: itself, if there is nothing to change."""
    override = next((_OVERRIDES[base] for base in original.__mro__ if base in _OVERRIDES), None)
    if override is None or issubclass(original, override):
        return original
    if (known := _classes.get(original)) is not None:
        return known

    def reduce(self: nn.Module, protocol: SupportsIndex) -> Any:
        # Pickle cannot find this class by name, so it stores the original one.
        parts = super(converted, self).__reduce_ex__(max(int(protocol), 2))
        if parts[0] is copyreg.__newobj__ and parts[1][0] is converted:  # type: ignore[attr-defined]
            return _new_converted, (original,), *parts[2:]
        return parts

    # The names stay too: fx picks its leaves by __module__, and many tools match on __name__.
    namespace = {
        name: getattr(original, name) for name in ("__module__", "__qualname__", "__doc__")
    }
    namespace["__reduce_ex__"] = reduce
    if (materialized := getattr(original, "cls_to_become", None)) is not None:  # a lazy module
        namespace["cls_to_become"] = _converted_class(materialized)
    bases = (override,) if original in _OVERRIDES else (original, override)
    converted: Any = type(original.__name__, bases, namespace)
    _classes[original] = converted
    return converted


def _new_converted(original: type) -> nn.Module:
    """Pickles call this as `torch_layoutops._new_converted`: that name and signature are fixed."""
    return object.__new__(_converted_class(original))


def _convert_module(module: nn.Module) -> None:
    if isinstance(module, tuple(_CONVS)) and module.padding_mode != "circular":
        return
    original = parametrize.type_before_parametrizations(module)
    converted = _converted_class(original)
    if converted is original:
        return
    if parametrize.is_parametrized(module):
        # torch needs its own class to stay outermost. Deep copies share that class, so make anew.
        converted = type(type(module).__name__, (converted,), dict(vars(type(module))))
    module.__class__ = converted


def convert(model: _Model) -> _Model:
    """Make a model's Fold, Unfold, CircularPadNd and circular ConvNd modules run our ops.

    Works in place, on subclasses and on the root too, and returns `model`. Parameters, state-dict
    keys, hooks, `isinstance`, output values and output strides stay as they were.
    """
    arguments.require_type("convert", "model", model, nn.Module)
    for module in model.modules():
        if not isinstance(module, _Twin):
            _convert_module(module)
    return model
