"""`convert(padding_mode=)`: which modules get the modes, and which are refused.

A conv keeps its modes in its own `padding_mode`, so wherever only stock's code runs, that either
does the same or raises. Stock's other modules have no such attribute, and a subclass may ignore it.
For those, `needs_us` is true: they refuse TorchScript, and their pickles name this package.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from torch.fx import GraphModule
from torch.jit import ScriptModule
from torch.nn import Module

# From where they are defined: programs rebind the names in torch.nn, even to functions.
from torch.nn.modules import conv as convs
from torch.nn.modules import fold as folds
from torch.nn.modules import padding as pads
from torch.nn.modules import pooling as pools
from torch.nn.modules.upsampling import Upsample

from ..._api import arguments, stock_calls
from ..._api.arguments import ModeOrModes
from ..._api.convs import halos, transposed_by
from ..._api.local_convs import is_sharded
from ..._api.twin import Twin
from ..._compat.compilers import constant_to_dynamo
from ..._compat.modules import CONV_FORWARD, set_stock_sides, stock_sides
from ..._geometry.modes import Modes
from ..._geometry.padding import forward_padding
from . import layers, methods, own_forward

CONV_KINDS = convs.Conv1d, convs.Conv2d, convs.Conv3d
TRANSPOSED_KINDS = convs.ConvTranspose1d, convs.ConvTranspose2d, convs.ConvTranspose3d
EVERY_CONV = *CONV_KINDS, *TRANSPOSED_KINDS
STOCK_MODES = "circular", *stock_calls.EDGE_MODES

# The attributes that a module gets. Stored pickles hold them.
OWN_MODE = "_layoutops_own_padding_mode"  # what `padding_mode` was
_MODES = "_layoutops_modes"  # where `padding_mode` does not hold them
_SEEN_SIDES = "_layoutops_seen_sides"  # those of its `padding`, when that was last read


class _Layer(NamedTuple):
    """A kind of stock module other than a conv."""

    rank: int | None  # None where the module's own `mode` says it
    pads: Callable[[Any], bool]  # whether the module reads beyond its input, as it is set now
    run: Callable[..., Any]


def _has_padding(module: Any) -> bool:
    padding = module.padding
    return any(padding) if isinstance(padding, (tuple, list)) else bool(padding)


def _pool_pads(module: Any) -> bool:
    return module.ceil_mode or _has_padding(module)


def _interpolates(module: Any) -> bool:
    return module.mode in layers.INTERPOLATIONS


PAD_MODES = {  # the mode and the rank of each of stock's pad classes
    getattr(pads, f"{name}Pad{rank}d"): (mode, rank)
    for name, mode in [
        ("Constant", "constant"),
        ("Circular", "circular"),
        ("Reflection", "reflect"),
        ("Replication", "replicate"),
    ]
    for rank in (1, 2, 3)
}
LAYERS: dict[type, _Layer] = {
    Upsample: _Layer(None, _interpolates, layers.upsample),
    folds.Unfold: _Layer(2, _has_padding, layers.unfold_layer),
    folds.Fold: _Layer(2, _has_padding, layers.fold_layer),
}
for _rank in (1, 2, 3):
    LAYERS[getattr(pools, f"MaxPool{_rank}d")] = _Layer(_rank, _pool_pads, layers.max_pool)
    LAYERS[getattr(pools, f"AvgPool{_rank}d")] = _Layer(_rank, _pool_pads, layers.avg_pool)
for _pad, (_mode, _rank) in PAD_MODES.items():
    LAYERS[_pad] = _Layer(_rank, _has_padding, partial(layers.pad_layer, _mode))


def _kind(module: Module) -> Any:
    return next((k for k in type(module).__mro__ if k in LAYERS or k in EVERY_CONV), None)


@constant_to_dynamo
def _is_torchs_or_ours(method: Any) -> bool:
    scope = getattr(method, "__globals__", {}).get("__name__", "")
    return scope.startswith(("torch.nn.modules.", "torch_layoutops."))


def _has_own_code(module: Any) -> bool:
    """Whether something other than torch's code or ours decides how it pads."""
    if not _is_torchs_or_ours(type(module).forward):
        return True
    return isinstance(module, CONV_KINDS) and not _is_torchs_or_ours(
        getattr(type(module), CONV_FORWARD)
    )


def _is_replaced(module: Module, name: str) -> bool:
    """Whether another library has replaced that method on the instance."""
    return name in vars(module) and not methods.is_override(vars(module)[name])


def has_modes(module: Module) -> bool:
    return OWN_MODE in vars(module) or _MODES in vars(module)


def _kernel_size(conv: Any) -> list[int]:
    """Return an entry for each dim, even if a subclass has stored one int."""
    rank = 1 + [isinstance(conv, kind) for kind in EVERY_CONV].index(True) % 3
    return arguments.per_dim("conv", "kernel_size", conv.kernel_size, rank)


def _modes_of(conv: Any) -> Modes:
    given = getattr(conv, _MODES, conv.padding_mode)
    return arguments.modes("conv", "padding_mode", given, len(_kernel_size(conv)))


def _conv_sides(conv: Any) -> list[int]:
    """Return its `padding` as `F.pad` takes it."""
    rank = len(kernel := _kernel_size(conv))
    if (pairs := arguments.conv_sides("conv", conv.padding, rank)) is not None:
        return [side for pair in pairs[::-1] for side in pair]
    dilation = arguments.per_dim("conv", "dilation", conv.dilation, rank)
    flat = arguments.same_padding("conv", [1] * rank, kernel, dilation, [1] * rank)
    return list(arguments.pad_order(flat, rank))


def follow_padding(conv: Any) -> None:
    """Bring a conv that was given modes up to date with its `padding`, which programs change.

    Stock works out the sides of its `F.pad` only once. And a mode that stock would refuse stays out
    of `padding_mode` until the conv has some padding, so that until then stock can still run it.
    """
    if not isinstance(conv, EVERY_CONV) or not hasattr(conv, OWN_MODE):
        return
    try:
        sides = _conv_sides(conv)
    except (RuntimeError, TypeError):
        if _has_own_code(conv):  # which may keep anything there, such as four sides or a module
            return
        raise
    if not hasattr(conv, _SEEN_SIDES):  # in a mode of its own, stock went by its list until now
        setattr(conv, _SEEN_SIDES, None if getattr(conv, OWN_MODE) == "zeros" else sides)
    if sides != getattr(conv, _SEEN_SIDES):
        setattr(conv, _SEEN_SIDES, sides)
        set_stock_sides(conv, sides)
    if hasattr(conv, _MODES) and any(stock_sides(conv)):
        conv.padding_mode = getattr(conv, _MODES)
        delattr(conv, _MODES)


def _is_watched(conv: Any) -> bool:
    return _has_own_code(conv) and any(mode != "constant" for mode in _modes_of(conv))


def needs_us(module: Any) -> bool:
    """Whether stock's code would run it with no error, but without its modes."""
    if not has_modes(module):
        return False
    if not isinstance(module, EVERY_CONV):
        return LAYERS[_kind(module)].pads(module)
    may_pad = max(_kernel_size(module)) > 1 or any(stock_sides(module))
    return may_pad and _is_watched(module)


def _run_conv(conv: Any, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(conv, CONV_KINDS) or _has_own_code(conv):  # or `_conv_forward` does it
        follow_padding(conv)
    x, forward = args[0] if args else kwargs.get("input"), partial(type(conv).forward, conv)
    if not hasattr(conv, OWN_MODE):  # reverted, and reached through a wrapper that was added since
        return forward(*args, **kwargs)
    if _is_watched(conv) or (is_sharded(x) and _has_own_code(conv)):
        return own_forward.run(conv, _modes_of(conv), _kernel_size(conv), forward, args, kwargs)
    is_transposed = isinstance(conv, TRANSPOSED_KINDS) and not _has_own_code(conv)
    if is_transposed and (conv.padding_mode != "zeros" or is_sharded(x)):
        return transposed_by(conv, *args, **kwargs)
    return forward(*args, **kwargs)


def _run_layer(layer: _Layer, without_modes: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
    has_boundary = hasattr(module, _MODES) and layer.pads(module)
    run = partial(without_modes or type(module).forward, module)
    if _has_own_code(module):
        if has_boundary:
            raise _own_code_error(module)
        return run(*args, **kwargs)
    if has_boundary:
        run = partial(layer.run, module, getattr(module, _MODES))
    (input,) = *args, *kwargs.values()
    if is_sharded(input) and not isinstance(module, (folds.Fold, folds.Unfold)):
        return halos().on_whole_images(run, input, layer.rank or input.dim() - 2)
    return run(input)


def _prepare_scriptable(module: Any) -> Any:
    follow_padding(module)
    if needs_us(module):
        raise RuntimeError(
            f"torch.jit.script would drop the modes that convert gave to {type(module).__name__}. "
            "Use torch.jit.trace or torch.export."
        )
    own = getattr(type(module), "__prepare_scriptable__", None)
    return own(module) if own else module


def overrides_for(module: Module, for_speed: methods.Overrides) -> methods.Overrides:
    """Return the overrides of a module that has modes. They wrap those that only add speed."""
    if isinstance(module, EVERY_CONV):
        forward: Callable[..., Any] = _run_conv
    else:
        forward = partial(_run_layer, LAYERS[_kind(module)], for_speed.get("forward"))
    return for_speed | {"forward": forward, "__prepare_scriptable__": _prepare_scriptable}


def needs_overrides(module: Module) -> bool:
    """`lo.nn`'s modules apply their modes by themselves."""
    return has_modes(module) and (not isinstance(module, Twin) or _has_own_code(module))


def _own_code_error(module: Module) -> RuntimeError:
    return RuntimeError(
        f"convert(padding_mode=) cannot follow {type(module).__name__}: its forward is not "
        "torch's. Use the stock module or lo.pad there, or convert the rest without it."
    )


def _spatial_dims(module: Any) -> int | None:
    """Return the number of its spatial dims, or None if modules of its kind never pad."""
    if isinstance(module, EVERY_CONV):
        return len(_kernel_size(module))
    if isinstance(module, Upsample):
        return layers.INTERPOLATIONS.get(module.mode, [None])[0]
    if isinstance(module, Twin) and isinstance(module, (folds.Fold, folds.Unfold)):
        names = "output_size", "kernel_size", "dilation", "stride"
        window = {name: getattr(module, name, 1) for name in names}
        return len(arguments.window_lists("convert", module.padding, **window)[0][0])
    kind = _kind(module)
    return None if kind is None or isinstance(module, Twin) else LAYERS[kind].rank


def _is_conv_reachable(conv: Any) -> bool:
    """Another library may wrap a stock conv's `forward`, since the modes lie below that."""
    if _is_replaced(conv, CONV_FORWARD):
        return False
    if not _is_replaced(conv, "forward") or OWN_MODE in vars(conv):
        return True
    wrapper = inspect.unwrap(conv.forward)
    held = [wrapper, *vars(conv).values()]
    if inspect.isfunction(wrapper):
        held += [value for scope in inspect.getclosurevars(wrapper)[:2] for value in scope.values()]
    calls_stock = any(getattr(each, "__func__", each) is type(conv).forward for each in held)
    return calls_stock and isinstance(conv, (*CONV_KINDS, Twin)) and not _has_own_code(conv)


def _changes(layer: Module, modes: Modes) -> bool:
    """Whether the modes differ from what a layer other than a conv does by itself."""
    own_mode, _ = PAD_MODES.get(_kind(layer), ("constant", None))
    return {own_mode, *modes} != {"constant"}


def _require_reachable(module: Any, modes: Modes) -> None:
    """Raise if the module could run without these modes after it has been given them."""
    if isinstance(module, EVERY_CONV):
        if not _is_conv_reachable(module):
            raise _own_code_error(module)
        return
    if not _changes(module, modes):
        return
    if isinstance(module, Upsample):
        layers.require_half_pixels(module, modes)
    may_pad = not isinstance(module, (folds.Fold, folds.Unfold)) or _has_padding(module)
    if may_pad and (_has_own_code(module) or _is_replaced(module, "forward")):
        raise _own_code_error(module)


def _require_in_python(model: Module) -> None:
    """A scripted or quantized conv, pad or pool is no instance of the class that it stands for."""
    kinds = *EVERY_CONV, *LAYERS
    wanted = {each.__name__ for kind in kinds for each in (kind, *kind.__subclasses__())}
    for module in model.modules():
        names = {k.__name__ for k in type(module).__mro__ if k.__module__.startswith("torch.")}
        names = {module.original_name} if isinstance(module, ScriptModule) else names
        if names & wanted and _kind(module) is None:
            raise RuntimeError(
                f"convert(padding_mode=) cannot reach {min(names & wanted)} once it is scripted, "
                "traced or quantized: convert the model first"
            )


def _give(module: Any, modes: Modes) -> None:
    state, spelled = vars(module), arguments.module_modes("convert", modes, None)
    is_conv = isinstance(module, EVERY_CONV)
    state.pop(_MODES, None)
    if not (is_conv or isinstance(module, Twin)):
        if _changes(module, modes):
            state[_MODES] = modes
        return
    module.padding_mode = state.setdefault(OWN_MODE, module.padding_mode)
    stock_runs = isinstance(module, CONV_KINDS) and spelled in STOCK_MODES
    state["padding_mode" if stock_runs or isinstance(module, Twin) else _MODES] = spelled
    follow_padding(module)


def give_modes(model: Module, padding_mode: ModeOrModes) -> None:
    """Give the modes to every module that they are meant for, or raise and change nothing."""
    given = arguments.modes("convert", "padding_mode", padding_mode, None)
    if not 1 <= len(given) <= 3:
        raise RuntimeError(
            f"convert: expected padding_mode to have 1 to 3 entries, but got {given}"
        )
    forward_padding("convert", (2,) * len(given), (0, 0) * len(given), given[::-1])  # for a pole
    _require_in_python(model)
    ranks = {module: rank for module in model.modules() if (rank := _spatial_dims(module))}
    # A pad of more dims than any conv has also pads channels, as a ResNet's shortcut does.
    most = max((rank for m, rank in ranks.items() if isinstance(m, EVERY_CONV)), default=3)
    ranks |= {m: min(rank, most) for m, rank in ranks.items() if _kind(m) in PAD_MODES}
    is_single = isinstance(padding_mode, str)
    chosen = {m: given * rank for m, rank in ranks.items()} if is_single else {}
    chosen |= {module: given for module, rank in ranks.items() if rank == len(given)}
    if not chosen and isinstance(model, (ScriptModule, GraphModule)):
        raise RuntimeError("convert(padding_mode=) cannot reach a graph's ops: convert its model")
    if not (chosen or is_single):
        raise RuntimeError(
            f"convert: expected padding_mode to have an entry for each spatial dim of some module, "
            f"but got {len(given)} where they have {sorted(set(ranks.values())) or 'none'}"
        )
    for module in model.modules():
        if module in chosen:
            _require_reachable(module, chosen[module])
        elif isinstance(module, Upsample) and module not in ranks and not _has_own_code(module):
            chosen[module] = given  # it has no boundary, but DTensor needs our help with it
    for module, modes in chosen.items():
        _give(module, modes)


def take_modes(module: Module) -> None:
    """Undo `give_modes`, once the module's overrides are gone."""
    state = vars(module)
    state.pop(_MODES, None)
    if OWN_MODE in state:
        state["padding_mode"] = state.pop(OWN_MODE)
    state.pop(_SEEN_SIDES, None)
