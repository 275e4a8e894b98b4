"""Sliding windows: the geometry that col2im and im2col share."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from .checks import Shape, require, require_fits, require_one_of


class WindowAxis(NamedTuple):
    """Tap `k` of window `w` lies on pixel `w * stride + k * dilation - before`."""

    size: int
    kernel: int
    dilation: int
    before: int
    after: int
    stride: int
    windows: int


def whole_axis(size: int) -> WindowAxis:
    """An axis with a kernel of 1, along which every cell is its own window."""
    return WindowAxis(size, 1, 1, 0, 0, 1, size)


def canonical(axis: WindowAxis) -> WindowAxis:
    """Set the dilation of a single tap, and the stride of a single window, to 1."""
    return axis._replace(
        dilation=axis.dilation if axis.kernel > 1 else 1,
        stride=axis.stride if axis.windows > 1 else 1,
    )


class Windows(NamedTuple):
    batch: int  # 1 when not batched
    channels: int
    axes: tuple[WindowAxis, ...]  # outermost first
    mean: bool
    tokens: bool  # columns are (N, L, C*K), not (N, C*K, L)
    batched: bool
    image_shape: Shape
    columns_shape: Shape


def _axes(
    op: str,
    sizes: Sequence[int],
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> tuple[WindowAxis, ...]:
    rank = len(kernel_size)
    _require_at_least(op, "kernel_size", kernel_size, 1, (rank,))
    _require_at_least(op, "dilation", dilation, 1, (rank,))
    _require_at_least(op, "stride", stride, 1, (rank,))
    _require_at_least(op, "the image size", sizes, 1, (rank,))
    _require_at_least(op, "padding", padding, 0, (rank, 2 * rank))
    befores, afters = (padding, padding) if len(padding) == rank else (padding[::2], padding[1::2])
    return tuple(map(_axis, (op,) * rank, sizes, kernel_size, dilation, befores, afters, stride))


def _require_at_least(
    op: str, name: str, values: Sequence[int], least: int, lengths: tuple[int, ...]
) -> None:
    if len(values) not in lengths:
        raise RuntimeError(
            f"{op}: expected {name} to have {' or '.join(map(str, lengths))} entries for "
            f"{lengths[0]} spatial dims, but got {tuple(values)}"
        )
    for value in values:
        if (holds := value >= least) is not True:
            require(
                holds,
                lambda: f"{op}: expected {name} to be at least {least}, but got {tuple(values)}",
            )


def _axis(
    op: str, size: int, kernel: int, dilation: int, before: int, after: int, stride: int
) -> WindowAxis:
    padded, reach = size + before + after, dilation * (kernel - 1) + 1
    require_fits(op, "the image size plus padding", (padded,))
    require(
        reach <= padded,
        lambda: (
            f"{op}: expected a window to fit the padded size {padded}, but kernel_size {kernel} "
            f"with dilation {dilation} spans {reach}"
        ),
    )
    # As one quotient: Inductor multiplies out a symbolic sum, and then copies where it could view.
    count = (padded - reach + stride) // stride
    return WindowAxis(size, kernel, dilation, before, after, stride, count)


def _require_options(op: str, kernel_size: Sequence[int], reduce: str, layout: str) -> None:
    if not 1 <= len(kernel_size) <= 3:
        raise RuntimeError(
            f"{op}: expected kernel_size to have 1 to 3 entries, but got {tuple(kernel_size)}"
        )
    require_one_of(op, "reduce", reduce, ("sum", "mean"))
    require_one_of(op, "layout", layout, ("ncl", "nlc"))


def _windows(
    op: str, leading: Shape, channels: int, axes: tuple[WindowAxis, ...], reduce: str, layout: str
) -> Windows:
    require(channels >= 1, lambda: f"{op}: expected input to have channels, but got {channels}")
    sizes, kernels, *_, counts = zip(*axes, strict=True)
    rows, length, image = channels * prod(kernels), prod(counts), (*leading, channels, *sizes)
    columns = (*leading, length, rows) if layout == "nlc" else (*leading, rows, length)
    require_fits(op, "the image's size", image)
    require_fits(op, "the columns' size", columns)
    batch = leading[0] if leading else 1
    mean, tokens = reduce == "mean", layout == "nlc"
    return Windows(batch, channels, axes, mean, tokens, bool(leading), image, columns)


def unfold_windows(
    shape: Shape,
    kernel_size: Shape,
    dilation: Shape,
    padding: Shape,
    stride: Shape,
    reduce: str = "sum",
    layout: str = "ncl",
    op: str = "im2col",
) -> Windows:
    """Check im2col's arguments against an image of this shape."""
    rank = len(kernel_size)
    _require_options(op, kernel_size, reduce, layout)
    if len(shape) - rank not in (1, 2):
        raise RuntimeError(
            f"{op}: expected input to have {rank + 1} or {rank + 2} dims for {rank} spatial dims, "
            f"but got shape {tuple(shape)}"
        )
    axes = _axes(op, shape[-rank:], kernel_size, dilation, padding, stride)
    return _windows(op, tuple(shape[: -rank - 1]), shape[-rank - 1], axes, reduce, layout)


def fold_windows(
    shape: Shape,
    output_size: Shape,
    kernel_size: Shape,
    dilation: Shape,
    padding: Shape,
    stride: Shape,
    reduce: str = "sum",
    layout: str = "ncl",
) -> Windows:
    """Check col2im's arguments against columns of this shape."""
    op = "col2im"
    _require_options(op, kernel_size, reduce, layout)
    _require_at_least(op, "output_size", output_size, 1, (len(kernel_size),))
    if len(shape) not in (2, 3):
        raise RuntimeError(
            f"{op}: expected input to have 2 or 3 dims, but got shape {tuple(shape)}"
        )
    axes = _axes(op, output_size, kernel_size, dilation, padding, stride)
    rows, length = (shape[-1], shape[-2]) if layout == "nlc" else (shape[-2], shape[-1])
    taps, counts = prod(kernel_size), tuple([a.windows for a in axes])
    require(
        rows % taps == 0,
        lambda: (
            f"{op}: expected input's C*K dim to be a multiple of {taps}, the product of "
            f"kernel_size {tuple(kernel_size)}, but got {rows} in shape {tuple(shape)}"
        ),
    )
    require(
        length == prod(counts),
        lambda: (
            f"{op}: expected input's L dim to be {prod(counts)}, for {counts} windows on "
            f"output_size {tuple(output_size)}, but got {length} in shape {tuple(shape)}"
        ),
    )
    return _windows(op, tuple(shape[:-2]), rows // taps, axes, reduce, layout)
