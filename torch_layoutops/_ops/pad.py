"""pad and circular_pad, with their adjoints, which add each copy of a cell back onto it."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._backends.aten import pad_gradient
from .._backends.aten import padding as aten
from .._geometry.checks import Shape, known_empty, require_summable
from .._geometry.modes import Modes
from .._geometry.padding import Padding, backward_padding, forward_padding
from .._geometry.tasks import Pad, PadGradient
from .launches import Op
from .registration import register
from .spec import Example, OpSpec, Passage

_Format = torch.memory_format | None
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def _require_format_fits(op: str, rank: int, asked: _Format) -> None:
    fitting = None, torch.contiguous_format, torch.preserve_format, _CHANNELS_LAST.get(rank)
    if asked not in fitting:
        raise RuntimeError(
            f"{op}: expected memory_format to fit input's {rank} dims, but got {asked}"
        )


def output_format(op: str, x: Tensor, asked: _Format) -> torch.memory_format:
    if asked is None or asked == torch.contiguous_format:
        return torch.contiguous_format
    if asked != torch.preserve_format:
        _require_format_fits(op, x.dim(), asked)
        return asked
    channels_last = _CHANNELS_LAST.get(x.dim())
    if channels_last is None:
        return torch.contiguous_format
    # Slices of a channels_last tensor count too. The stride of a dim of size 1 says nothing.
    spatial = [x.stride(dim) for dim in range(2, x.dim()) if x.shape[dim] != 1]
    ordered = all(outer >= inner for outer, inner in pairwise(spatial))
    channel, innermost = x.stride(1), (spatial or [x.stride(-1)])[-1]
    return channels_last if ordered and 0 < channel < innermost else torch.contiguous_format


def reads(padding: Padding) -> bool:
    return not known_empty((*padding.output_shape, *(axis.kept for axis in padding.axes)))


def fill_cell(op: str, dtype: torch.dtype, modes: Modes, value: float) -> Tensor | None:
    if "constant" in modes:
        # Stock's own constant pad casts the value, so rounding and range errors are F.pad's.
        cell = torch.zeros(1, dtype=dtype, device="cpu")
        return torch.constant_pad_nd(cell, (1, 0), value)[0]
    if value != 0:
        raise RuntimeError(
            f"{op}: expected value to be None or 0 with no constant dim, but got {value}"
        )
    return None


def _passages(task: Pad | PadGradient, *args: Any) -> list[Passage]:
    axes, rank = task.padding.axes, len(task.shape)
    changed = set()
    for dim, axis in enumerate(axes, rank - len(axes)):
        if axis.mode.rolls:
            changed |= {dim, dim + 1}
        elif axis.lead or not axis.size == axis.kept == axis.padded:
            changed.add(dim)
    return [Passage((dim,), dim) for dim in range(rank) if dim not in changed]


def _register(
    name: str, how: str, modes_of: Callable[[Shape, Any], Modes], example: Example | None = None
) -> tuple[Op, Op]:
    """A pad and its adjoint. `how` is the argument from which `modes_of` reads the modes."""
    back_name = f"{name}_backward"

    def check(x: Tensor, pad: Shape, how: Any, value: float | None, asked: _Format) -> Pad:
        modes = modes_of(pad, how)
        padding = forward_padding(name, x.shape, pad, modes)
        fill = None if value is None else fill_cell(name, x.dtype, modes, value)
        shape, layout = padding.output_shape, output_format(name, x, asked)
        value = 0.0 if value is None else value
        return Pad(padding, value, shape=shape, reads=reads(padding), layout=layout, fill=fill)

    def check_back(grad: Tensor, pad: Shape, how: Any, asked: _Format) -> PadGradient:
        require_summable(back_name, grad.dtype)
        padding = backward_padding(back_name, grad.shape, pad, modes_of(pad, how))
        shape, layout = padding.input_shape, output_format(back_name, grad, asked)
        return PadGradient(padding, shape=shape, reads=reads(padding), adds=True, layout=layout)

    # The batch is one more leading dim. No memory format describes that rank, so none is kept.
    def batched(x: Tensor, pad: Shape, how: Any, value: Any, asked: _Format) -> Tensor:
        forward_padding(name, x.shape[1:], pad, modes_of(pad, how))
        _require_format_fits(name, x.dim() - 1, asked)
        return there(x, pad, how, value)

    def back_batched(grad: Tensor, pad: Shape, how: Any, asked: _Format) -> Tensor:
        backward_padding(back_name, grad.shape[1:], pad, modes_of(pad, how))
        _require_format_fits(back_name, grad.dim() - 1, asked)
        return back(grad, pad, how)

    tail = "MemoryFormat? memory_format=None) -> Tensor"
    there: Op = register(
        OpSpec(
            schema=f"{name}(Tensor input, SymInt[] pad, {how}, float? value=None, {tail}",
            check=check,
            in_aten=aten.pad,
            fused=aten.fused_pad,
            gradients=[lambda grad, x, pad, how, value, asked: back(grad, pad, how, asked)],
            linear=lambda pad, how, value, asked: (pad, how, None, asked),
            batched=batched,
            passages=_passages,
            example=example,
        )
    )
    back: Op = register(
        OpSpec(
            schema=f"{back_name}(Tensor grad, SymInt[] pad, {how}, {tail}",
            check=check_back,
            in_aten=pad_gradient.pad_gradient,
            fused=pad_gradient.fused_pad_gradient,
            gradients=[lambda grad, x, pad, how, asked: there(grad, pad, how, None, asked)],
            batched=back_batched,
            passages=_passages,
        )
    )
    return there, back


def _from_flags(pad: Shape, constant: tuple[bool, ...] | None) -> Modes:
    flags = (False,) * (len(pad) // 2) if constant is None else constant
    return tuple(["constant" if flag else "circular" for flag in flags])


pad, pad_backward = _register("pad", "str[] mode", lambda pad, modes: modes)
circular_pad, circular_pad_backward = _register(
    "circular_pad",
    "bool[]? constant=None",
    _from_flags,
    Example(
        "circular_pad", [(4, 64, 64, 64)], ((1,) * 4,), lambda x: F.pad(x, (1,) * 4, "circular")
    ),
)
