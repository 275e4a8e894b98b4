"""Our ops behind stock's argument rules, for convert() and patch().

Each function returns None for a call that belongs to stock: a tensor that we do not know, or a
rank or argument form that stock refuses, so that the caller gets stock's own error.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from . import _arguments as arguments
from ._ops import fold as fold_ops
from ._ops import pad as pad_ops
from ._torch_private import TRACED_TYPES

# Exact types: a subclass may give F.fold a meaning of its own. `distributed` adds DTensor.
KNOWN_TYPES: list[type] = [Tensor, torch.nn.Parameter, *TRACED_TYPES]
_NAMES = ("output_size", "kernel_size", "dilation", "padding", "stride")


def _is_ours(input: Any) -> bool:
    if type(input) not in KNOWN_TYPES:
        return False
    if input.layout != torch.strided or input.is_nested or input.is_quantized:
        return False
    # TorchScript and ONNX files are run without Python, where our ops do not exist.
    if torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export():
        return False
    return not torch.jit.is_tracing()


def _pairs(op: str, *values: Any) -> tuple[tuple[int, ...], ...] | None:
    """`values` are the last few of fold's arguments."""
    pairs = []
    for name, value in zip(_NAMES[-len(values) :], values, strict=True):
        scalar = type(value) is int or not isinstance(value, Iterable)
        pair = (value, value) if scalar else tuple(value)
        if len(pair) != 2:
            return None
        pairs.append(tuple(arguments.integers(op, name, pair)))
    return tuple(pairs)


def fold(
    input: Tensor, output_size: Any, kernel_size: Any, dilation: Any, padding: Any, stride: Any
) -> Tensor | None:
    if not _is_ours(input) or input.dim() not in (2, 3):
        return None
    pairs = _pairs("fold", output_size, kernel_size, dilation, padding, stride)
    return None if pairs is None else fold_ops.col2im(input, *pairs)


def unfold(
    input: Tensor, kernel_size: Any, dilation: Any, padding: Any, stride: Any
) -> Tensor | None:
    if not _is_ours(input) or input.dim() not in (3, 4):
        return None
    pairs = _pairs("unfold", kernel_size, dilation, padding, stride)
    return None if pairs is None else fold_ops.im2col(input, *pairs)


def _is_our_pad(input: Tensor, pad: Any) -> bool:
    return (
        _is_ours(input)
        and isinstance(pad, (tuple, list))
        and len(pad) in (2, 4, 6)
        and input.dim() - len(pad) // 2 in (1, 2)
    )


def circular_pad(input: Tensor, pad: Any) -> Tensor | None:
    if not _is_our_pad(input, pad):
        return None
    return pad_ops.circular_pad(input, tuple(arguments.integers("pad", "pad", pad)))


def _is_packed(x: Tensor, innermost_first: Iterable[int]) -> bool:
    """Stricter than is_contiguous: a conv also infers a layout from dims of size 1."""
    expected = 1
    for dim in innermost_first:
        if x.stride(dim) != expected:
            return False
        expected = expected * x.shape[dim]
    return True


def _forces_channels_last(weight: Tensor, rank: int) -> bool:
    """Whether this weight settles the layout of the output, for an input of this rank."""
    return (
        type(weight) in KNOWN_TYPES
        and weight.dim() == rank > 3
        and weight.is_cpu  # other devices' convs have rules of their own
        and _is_packed(weight, (1, *range(rank - 1, 1, -1), 0))
        and weight.stride(0) != 1  # with one cell for each filter, it counts as contiguous
    )


def conv_input(input: Tensor, weight: Tensor, pad: list[int]) -> Tensor | None:
    """The padded input of a circular conv, in any layout that leaves its output as stock's."""
    if not _is_our_pad(input, pad):
        return None
    sides = tuple(arguments.integers("pad", "pad", pad))
    any_layout = _forces_channels_last(weight, input.dim())
    if not any(sides) and (any_layout or _is_packed(input, range(input.dim() - 1, -1, -1))):
        return input
    if any_layout:
        return pad_ops.circular_pad(input, sides, None, None, torch.preserve_format)
    return pad_ops.circular_pad(input, sides)
