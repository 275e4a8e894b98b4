"""convert() and revert(): one method of each module is overridden, on the instance.

Where the method and the function that it calls are torch's own, the override calls our op. Anywhere
else it runs whatever the class has, with the dispatcher's overrides on for this thread.
"""

import inspect
from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

# From where they are defined: programs rebind the names in torch.nn, even to functions.
from torch.nn.modules.fold import Fold, Unfold
from torch.overrides import has_torch_function_unary

from ..._api import arguments, stock_calls
from ..._api.arguments import ModeOrModes
from ..._api.convs import convolve, settled
from ..._api.local_convs import is_sharded
from ..._api.twin import Twin
from ..._compat import saved_hooks
from ..._compat.compilers import TRACED_TYPES
from ..._compat.dispatch import PLAIN_TYPES
from ..._compat.modules import CONV_FORWARD, REPLICATE, check_input_dim, stock_sides
from ..._ops import pad as pad_ops
from . import given_modes, methods, overrides
from .given_modes import CONV_KINDS, OWN_MODE, PAD_MODES, STOCK_MODES

_Model = TypeVar("_Model", bound=Module)
_SAVES_MEMORY = "_layoutops_saves_memory"
_MARK = "_layoutops_converted"  # in a pickle, in place of the overrides


def _fold(module: Any, input: Tensor) -> Tensor | None:
    window = module.kernel_size, module.dilation, module.padding, module.stride
    return stock_calls.fold(input, module.output_size, *window)


def _unfold(module: Any, input: Tensor) -> Tensor | None:
    return stock_calls.unfold(
        input, module.kernel_size, module.dilation, module.padding, module.stride
    )


def _pad(mode: str, module: Any, input: Tensor) -> Tensor | None:
    if mode != "circular":
        return stock_calls.edge_pad(input, module.padding, mode)
    check_input_dim(module, input)
    return stock_calls.pad(input, module.padding)


def _is_packed(x: Tensor, innermost_first: Iterable[int]) -> bool:
    """This is stricter than is_contiguous: a conv also infers a layout from dims of size 1."""
    expected = 1
    for dim in innermost_first:
        if x.stride(dim) != expected:
            return False
        expected = expected * x.shape[dim]
    return True


def _forces_channels_last(weight: Tensor, rank: int) -> bool:
    """Whether this weight settles the layout of the output, for an input of this rank."""
    return (
        type(weight) in PLAIN_TYPES
        and weight.dim() == rank > 3
        and weight.is_cpu  # other devices' convs have rules of their own
        and _is_packed(weight, (1, *range(rank - 1, 1, -1), 0))
        and weight.stride(0) != 1  # with one cell for each filter, it counts as contiguous
    )


def _conv_input(input: Tensor, weight: Tensor, sides: tuple[int, ...]) -> Tensor:
    """The padded input, in any layout that leaves the conv's output as stock's."""
    any_layout = _forces_channels_last(weight, input.dim())
    # A conv saves its input for backward, and that must not be a tensor that its caller can change.
    needless = not torch.is_grad_enabled() and not any(sides)
    if needless and (any_layout or _is_packed(input, range(input.dim() - 1, -1, -1))):
        return input
    if any_layout:
        return pad_ops.circular_pad(input, sides, None, None, torch.preserve_format)
    return pad_ops.circular_pad(input, sides)


def _conv(module: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
    given = stock_sides(module)
    if module.padding_mode != "circular":
        padded = stock_calls.edge_pad(input, given, module.padding_mode)
    elif (sides := stock_calls.our_sides(input, given)) is not None:
        padded = _conv_input(input, weight, sides)
    else:
        return None
    rank = len(weight.shape) - 2
    window = module.stride, (0,) * rank, module.dilation, module.groups
    return None if padded is None else getattr(F, f"conv{rank}d")(padded, weight, bias, *window)


def _needs_our_conv(module: Any, x: Any) -> bool:
    """Whether the call needs `lo.conv`. If not, it is stock's conv after a pad."""
    if is_sharded(x):
        return module.padding_mode != "zeros" or hasattr(module, OWN_MODE)
    if module.padding_mode not in STOCK_MODES:
        return module.padding_mode != "zeros"
    sides = stock_sides(module)
    if not any(sides):  # stock would copy the input, as it did not before the conv was given modes
        return getattr(module, OWN_MODE, None) == "zeros"
    # A checkpoint saves no padded copy anyway, and its recomputation may be left to stock.
    saves_memory = getattr(module, _SAVES_MEMORY, False) and min(sides) >= 0
    return saves_memory and not saved_hooks.may_recompute


def _by_our_conv(module: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    sides = stock_sides(module)  # stock goes by these, whatever `padding` is
    pairs = [(sides[i - 2], sides[i - 1]) for i in range(len(sides), 0, -2)]
    window = module.stride, pairs, module.dilation, module.groups
    plan = settled("conv", input, weight, bias, *window, module.padding_mode)
    # The result keeps the strides that the module gave it before it was converted.
    was_circular = getattr(module, OWN_MODE, module.padding_mode) == "circular"
    contiguous = was_circular and not _forces_channels_last(weight, input.dim())
    layout = None if contiguous else torch.preserve_format
    return convolve(input, weight, bias, plan, layout, getattr(module, _SAVES_MEMORY, False))


def _function_mode_on(x: Any) -> bool:
    """Whether a mode must see stock's function. `stock_calls` has its own rules for export's."""
    return type(x) not in TRACED_TYPES and has_torch_function_unary(x)


def _override(
    kind: type, name: str, calls: str, direct: Callable[..., Tensor | None]
) -> methods.Overrides:
    """Override the method `name` of `kind`, which calls `F.<calls>`, to try `direct` first."""
    stock_method = stock_calls.as_torch_wrote_it(kind, name, kind.__module__)
    stock_function = stock_calls.as_torch_wrote_it(F, calls, F.__name__)
    is_conv = kind in CONV_KINDS

    def run(module: Any, *args: Any, **kwargs: Any) -> Any:
        method = getattr(type(module), name)
        if stock_method is not None and method is stock_method:
            x = args[0] if args else kwargs.get("input")
            given_modes.follow_padding(module)
            if is_conv and _needs_our_conv(module, x):
                return _by_our_conv(module, *args, **kwargs)
            if is_conv and module.padding_mode == "zeros":  # tools flip this between calls
                return method(module, *args, **kwargs)
            if getattr(F, calls) is stock_function and not _function_mode_on(x):
                out = direct(module, *args, **kwargs)
                if out is not None:
                    return out
        if is_dynamo_compiling():
            return method(module, *args, **kwargs)
        return overrides.in_this_thread(method, module, *args, **kwargs)

    return {name: run}


_FOR_SPEED: dict[type, methods.Overrides] = {
    Fold: _override(Fold, "forward", "fold", _fold),
    Unfold: _override(Unfold, "forward", "unfold", _unfold),
    **{
        kind: _override(kind, "forward", "pad", partial(_pad, mode))
        for kind, (mode, _) in PAD_MODES.items()
        if mode != "constant"
    },
    **{kind: _override(kind, CONV_FORWARD, "pad", _conv) for kind in CONV_KINDS},
}


class HasModes:
    """The mark of a module that would lose its modes without this package. A pickle that names
    this class imports the package, or fails to load."""

    __module__ = "torch_layoutops"
    __qualname__ = "_HasModes"


torch.serialization.add_safe_globals([HasModes])


def _without_overrides(state: dict[str, Any]) -> dict[str, Any]:
    ours = "forward", CONV_FORWARD, "__prepare_scriptable__", *_COPYING
    return {k: v for k, v in state.items() if k not in ours or not methods.is_override(v)}


def _require_base_set_state(kind: type) -> None:
    """A copy gets its overrides in Module's `__setstate__`, which a subclass may never call."""
    for base in kind.__mro__[: kind.__mro__.index(Module)]:
        code = getattr(inspect.unwrap(vars(base).get("__setstate__", id)), "__code__", None)
        if code and "__setstate__" not in code.co_names:
            raise RuntimeError(
                f"a copy or a pickle of {kind.__name__} would lose the modes that convert gave it: "
                f"call super().__setstate__ in {base.__name__}.__setstate__"
            )


def _get_state(module: Module) -> Any:
    given_modes.follow_padding(module)
    state = type(module).__getstate__(module)
    mark = HasModes if given_modes.needs_us(module) else True
    if mark is HasModes:
        _require_base_set_state(type(module))
    return _without_overrides(state) | {_MARK: mark} if isinstance(state, dict) else state


def _replicate(module: Module) -> Module:
    replica = getattr(type(module), REPLICATE)(module)
    replica.__dict__ = _without_overrides(vars(replica))
    return _converted(replica)


# Each of these would hand a new module the overrides of the old one.
_COPYING: methods.Overrides = {
    "__getstate__": _get_state,
    REPLICATE: _replicate,
}


def _converted(module: _Model) -> _Model:
    chosen = next((_FOR_SPEED[kind] for kind in type(module).__mro__ if kind in _FOR_SPEED), {})
    if given_modes.has_modes(module):
        chosen = given_modes.overrides_for(module, {} if isinstance(module, Twin) else chosen)
    methods.override(module, chosen | _COPYING)
    return module


_stock_set_state = Module.__setstate__


@wraps(_stock_set_state)
def _set_state(self: Module, state: Any) -> None:
    _stock_set_state(self, state)
    if vars(self).pop(_MARK, False):
        _converted(self)


# A pickle holds only the mark, so that it opens with no more than torch and its own classes, and
# torch has no hook for loading.
Module.__setstate__ = _set_state  # type: ignore[method-assign]


def _new_converted(original: type[Module]) -> Module:
    """Format version 1 pickled a converted module as a call of `torch_layoutops._new_converted`."""
    return _converted(object.__new__(original))


def convert(
    model: _Model, *, padding_mode: ModeOrModes | None = None, save_memory: bool = False
) -> _Model:
    """Make a model's folds, unfolds, pads and padded convs run our kernels.

    Works in place, on subclasses and on the root too, and returns `model`. Classes, parameters,
    state-dict keys and hooks stay as they were. With no option, so do output values and strides.

    Args:
        padding_mode: gives this mode to every module that reads beyond its input: convs, pads,
            pools, linear upsampling and folds. A sequence has one for each dim, outermost first,
            and goes to the modules of that rank alone.
        save_memory: runs the convs through `conv`, which saves no padded copy for backward.
    """
    arguments.require_type("convert", "model", model, Module)
    if padding_mode is not None:
        given_modes.give_modes(model, padding_mode)
    for module in model.modules():
        is_conv = isinstance(module, CONV_KINDS)
        gains = isinstance(module, tuple(_FOR_SPEED)) and not isinstance(module, Twin)
        if given_modes.needs_overrides(module) or (
            gains and not (is_conv and module.padding_mode == "zeros")
        ):
            if is_conv and save_memory:
                vars(module)[_SAVES_MEMORY] = True
            _converted(module)
    return model


def revert(model: _Model) -> _Model:
    """Undo `convert` with all its options, in place, and return `model`."""
    arguments.require_type("revert", "model", model, Module)
    for module in model.modules():
        state = vars(module)
        for name in state.keys() - _without_overrides(state).keys():
            del state[name]
        state.pop(_MARK, None)  # it was loaded before this package was imported
        state.pop(_SAVES_MEMORY, None)
        given_modes.take_modes(module)
    return model
