"""pad and circular_pad, with their adjoints, which add each copy of a cell back onto it."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from .._geometry.checks import Shape, known_empty, require_summable
from .._geometry.padding import Modes, Padding, backward_padding, forward_padding
from .._geometry.tasks import Task
from .launches import Args, Call, Op
from .registration import register_linear

_Format = torch.memory_format | None
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def _require_format_fits(op: str, rank: int, asked: _Format) -> None:
    if asked not in (
        None,
        torch.contiguous_format,
        torch.preserve_format,
        _CHANNELS_LAST.get(rank),
    ):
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


def _register(name: str, how: str, modes_of: Callable[[Shape, Any], Modes]) -> tuple[Op, Op]:
    """A pad and its adjoint. `how` is the argument from which `modes_of` reads the modes."""
    back_name = f"{name}_backward"

    def check(
        x: Tensor, pad: Shape, how: Any = None, value: float | None = None, asked: _Format = None
    ) -> Task:
        modes = modes_of(pad, how)
        padding = forward_padding(name, x.shape, pad, modes)
        fill = None if value is None else fill_cell(name, x.dtype, modes, value)
        layout = output_format(name, x, asked)
        args = padding, fill, layout
        return Task("pad", args, reads(padding), False, padding.output_shape, layout)

    def check_back(grad: Tensor, pad: Shape, how: Any = None, asked: _Format = None) -> Task:
        require_summable(back_name, grad.dtype)
        padding = backward_padding(back_name, grad.shape, pad, modes_of(pad, how))
        layout = output_format(back_name, grad, asked)
        args = padding, layout
        return Task("pad_backward", args, reads(padding), True, padding.input_shape, layout)

    def without_fill(pad: Shape, how: Any = None, value: Any = None, asked: _Format = None) -> Args:
        return pad, how, None, asked

    def adjoint(shape: Shape, itemsize: int, *args: Any) -> Call:
        pad, how, _, asked = without_fill(*args)
        return back, (pad, how, asked)

    def back_adjoint(
        shape: Shape, itemsize: int, pad: Shape, how: Any = None, asked: _Format = None
    ) -> Call:
        return there, (pad, how, None, asked)

    # The batch is one more leading dim. No memory format describes that rank, so none is kept.
    def batched(
        x: Tensor, pad: Shape, how: Any = None, value: Any = None, asked: _Format = None
    ) -> Tensor:
        forward_padding(name, x.shape[1:], pad, modes_of(pad, how))
        _require_format_fits(name, x.dim() - 1, asked)
        return there(x, pad, how, value)

    def back_batched(grad: Tensor, pad: Shape, how: Any = None, asked: _Format = None) -> Tensor:
        backward_padding(back_name, grad.shape[1:], pad, modes_of(pad, how))
        _require_format_fits(back_name, grad.dim() - 1, asked)
        return back(grad, pad, how)

    tail = "MemoryFormat? memory_format=None) -> Tensor"
    there = register_linear(
        f"{name}(Tensor input, SymInt[] pad, {how}, float? value=None, {tail}",
        check,
        adjoint=adjoint,
        batched=batched,
        linear=without_fill,
    )
    back = register_linear(
        f"{back_name}(Tensor grad, SymInt[] pad, {how}, {tail}",
        check_back,
        adjoint=back_adjoint,
        batched=back_batched,
    )
    return there, back


def _from_flags(pad: Shape, constant: tuple[bool, ...] | None) -> Modes:
    flags = (False,) * (len(pad) // 2) if constant is None else constant
    return tuple(["constant" if flag else "circular" for flag in flags])


pad, pad_backward = _register("pad", "str[] mode", lambda pad, modes: modes)
circular_pad, circular_pad_backward = _register(
    "circular_pad", "bool[]? constant=None", _from_flags
)
