"""Crop, then wrap or fill: the geometry that circular_pad and its gradient share."""

from math import prod
from typing import NamedTuple

import torch

from .checks import Shape, require, require_fits


class PadAxis(NamedTuple):
    """Output index `o` reads `start + (o - lead) % kept`.

    On an axis that does not wrap, it is the fill instead unless `0 <= o - lead < kept`.
    """

    size: int
    padded: int  # the output's size
    start: int  # first index that the crop keeps
    kept: int
    lead: int  # cells put in front
    wrap: bool


class Padding(NamedTuple):
    input_shape: Shape
    output_shape: Shape
    axes: tuple[PadAxis, ...]  # the trailing dims, outermost first


def _positive_part(n: int) -> int:
    return (n if n > 0 else 0) if type(n) is int else torch.sym_max(n, 0)  # which is slow


def _axis(op: str, size: int, before: int, after: int, wrap: bool) -> PadAxis:
    start, lead = _positive_part(-before), _positive_part(before)
    kept, padded = size - start - _positive_part(-after), size + before + after
    # F.pad's constant mode refuses any crop past the end; its circular mode looks at the sum alone.
    require(
        (padded if wrap else kept) >= 0,
        lambda: f"{op}: expected pad to crop at most the dim's {size}, but got {(before, after)}",
    )
    return PadAxis(size, padded, start, kept, lead, wrap)


def _pairs(op: str, shape: Shape, pad: Shape) -> list[tuple[int, int]]:
    if len(pad) % 2 or len(pad) > 2 * len(shape):
        raise RuntimeError(
            f"{op}: expected pad to have two entries for each of at most {len(shape)} dims, "
            f"but got {tuple(pad)}"
        )
    return list(zip(pad[::2], pad[1::2], strict=True))[::-1]


def _padding(op: str, shape: Shape, pad: Shape, constant: tuple[bool, ...] | None) -> Padding:
    pairs = _pairs(op, shape, pad)
    if constant is not None and len(constant) != len(pairs):
        raise RuntimeError(
            f"{op}: expected one mode for each of {len(pairs)} padded dims, but got {len(constant)}"
        )
    leading = len(shape) - len(pairs)
    fills = (False,) * len(pairs) if constant is None else constant[::-1]
    axes = tuple(
        _axis(op, size, *pair, not fill)
        for size, pair, fill in zip(shape[leading:], pairs, fills, strict=True)
    )
    output_shape = (*shape[:leading], *(a.padded for a in axes))
    require_fits(op, "the unpadded size", shape)
    require_fits(op, "the padded size", output_shape)
    for axis in axes:
        if axis.wrap:
            require(
                (axis.kept > 0) | (prod(output_shape) == 0),
                lambda: (
                    f"{op}: expected pad to leave cells to wrap, but {tuple(pad)} leaves none in a "
                    f"dim of shape {tuple(shape)}"
                ),
            )
    return Padding(tuple(shape), output_shape, axes)


def forward_padding(shape: Shape, pad: Shape, constant: tuple[bool, ...] | None) -> Padding:
    """Check circular_pad's arguments against an input of this shape."""
    return _padding("circular_pad", shape, pad, constant)


def backward_padding(grad_shape: Shape, pad: Shape, constant: tuple[bool, ...] | None) -> Padding:
    """The padding whose output has the gradient's shape."""
    op = "circular_pad_backward"
    pairs = _pairs(op, grad_shape, pad)
    leading = len(grad_shape) - len(pairs)
    sizes = [n - a - b for n, (a, b) in zip(grad_shape[leading:], pairs, strict=True)]
    for size in sizes:
        require(
            size >= 0,
            lambda: f"{op}: expected pad to fit grad's shape {tuple(grad_shape)}, but got {pad}",
        )
    return _padding(op, (*grad_shape[:leading], *sizes), pad, constant)
