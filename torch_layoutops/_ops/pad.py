"""circular_pad and its adjoint, which adds the wrapped cells back."""

from itertools import pairwise

import torch
from torch import Tensor

from .._geometry.checks import Shape, known_empty, require_summable
from .._geometry.padding import Padding, backward_padding, forward_padding
from .._task import Task
from .launches import Args, Call, Op
from .registration import register_linear

_Flags = tuple[bool, ...] | None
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


def _reads(padding: Padding) -> bool:
    return not known_empty((*padding.output_shape, *(axis.kept for axis in padding.axes)))


def _fill(dtype: torch.dtype, constant: _Flags, value: float) -> Tensor | None:
    if constant and any(constant):
        # Stock's own constant pad casts the value, so rounding and range errors are F.pad's.
        cell = torch.zeros(1, dtype=dtype, device="cpu")
        return torch.constant_pad_nd(cell, (1, 0), value)[0]
    if value != 0:
        raise RuntimeError(
            f"circular_pad: expected value to be None or 0 with no constant dim, but got {value}"
        )
    return None


def _check_pad(
    x: Tensor,
    pad: Shape,
    constant: _Flags = None,
    value: float | None = None,
    memory_format: _Format = None,
) -> Task:
    padding = forward_padding(x.shape, pad, constant)
    fill = None if value is None else _fill(x.dtype, constant, value)
    layout = output_format("circular_pad", x, memory_format)
    return Task(
        "pad", (padding, fill, layout), _reads(padding), False, padding.output_shape, layout
    )


def _check_backward(
    grad: Tensor, pad: Shape, constant: _Flags = None, memory_format: _Format = None
) -> Task:
    require_summable("circular_pad_backward", grad.dtype)
    padding = backward_padding(grad.shape, pad, constant)
    layout = output_format("circular_pad_backward", grad, memory_format)
    return Task(
        "pad_backward", (padding, layout), _reads(padding), True, padding.input_shape, layout
    )


def _pad_adjoint(
    shape: Shape,
    itemsize: int,
    pad: Shape,
    constant: _Flags = None,
    value: float | None = None,
    memory_format: _Format = None,
) -> Call:
    return circular_pad_backward, (pad, constant, memory_format)


def _backward_adjoint(
    shape: Shape, itemsize: int, pad: Shape, constant: _Flags = None, memory_format: _Format = None
) -> Call:
    return circular_pad, (pad, constant, None, memory_format)


def _without_fill(
    pad: Shape, constant: _Flags = None, value: float | None = None, memory_format: _Format = None
) -> Args:
    return pad, constant, None, memory_format


# The batch is one more leading dim. No memory format describes that rank, so none is kept.
def _pad_batched(
    x: Tensor,
    pad: Shape,
    constant: _Flags = None,
    value: float | None = None,
    memory_format: _Format = None,
) -> Tensor:
    forward_padding(x.shape[1:], pad, constant)
    _require_format_fits("circular_pad", x.dim() - 1, memory_format)
    return circular_pad(x, pad, constant, value)


def _backward_batched(
    grad: Tensor, pad: Shape, constant: _Flags = None, memory_format: _Format = None
) -> Tensor:
    backward_padding(grad.shape[1:], pad, constant)
    _require_format_fits("circular_pad_backward", grad.dim() - 1, memory_format)
    return circular_pad_backward(grad, pad, constant)


circular_pad: Op = register_linear(
    "circular_pad(Tensor input, SymInt[] pad, bool[]? constant=None, float? value=None, "
    "MemoryFormat? memory_format=None) -> Tensor",
    _check_pad,
    adjoint=_pad_adjoint,
    batched=_pad_batched,
    linear=_without_fill,
)
circular_pad_backward: Op = register_linear(
    "circular_pad_backward(Tensor grad, SymInt[] pad, bool[]? constant=None, "
    "MemoryFormat? memory_format=None) -> Tensor",
    _check_backward,
    adjoint=_backward_adjoint,
    batched=_backward_batched,
)
