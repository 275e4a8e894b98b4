"""The public functions: they settle the forms of their arguments, then call the ops."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _arguments as arguments
from . import _backends
from ._arguments import IntOrInts, WindowPadding
from ._ops import fold as fold_ops
from ._ops import pad as pad_ops
from ._ops import reorder as reorder_ops
from ._ops.launches import Call, Resolve, fast_path
from ._ops.registration import frozen
from ._torch_private import unwatched

# Bound now, because patch() replaces the name in torch.nn.functional with our own.
_stock_pad = torch.nn.functional.pad


def _call(name: str, resolve: Resolve, input: Tensor, *given: Any) -> Tensor:
    if unwatched(input):
        return fast_path(resolve, input, given)
    arguments.require_input(name, input)
    op, args = resolve(input, *given)
    return op.overload(input, *args)


def fold(
    input: Tensor,
    output_size: IntOrInts,
    kernel_size: IntOrInts,
    dilation: IntOrInts = 1,
    padding: WindowPadding = 0,
    stride: IntOrInts = 1,
    *,
    reduce: str = "sum",
    layout: str = "ncl",
) -> Tensor:
    """Add sliding windows into an image: `(N, C*K, L)` to `(N, C, *output_size)`.

    As `F.fold`, in 1 to 3 spatial dims: the length of any sequence argument sets their number,
    and with none it is 2. N is optional. Half types add in float32 and round once.

    Args:
        padding: an int, an int or `(before, after)` for each dim, `"valid"` or `"same"`.
        reduce: `"mean"` divides each cell by the number of windows that cover it.
        layout: `"nlc"` takes the columns as `(N, L, C*K)`.
    """
    return _call(
        "fold", _fold, input, output_size, kernel_size, dilation, padding, stride, reduce, layout
    )


def _fold(
    input: Tensor,
    size: Any,
    kernel: Any,
    dilation: Any,
    padding: Any,
    stride: Any,
    reduce: Any,
    layout: Any,
) -> Call:
    arguments.require_type("fold", "reduce", reduce, str)
    arguments.require_type("fold", "layout", layout, str)
    (size, kernel, dilation, stride), sides = arguments.window_lists(
        "fold", padding, output_size=size, kernel_size=kernel, dilation=dilation, stride=stride
    )
    if sides is None:
        sides = arguments.same_padding("fold", size, kernel, dilation, stride)
    return fold_ops.col2im, frozen((size, kernel, dilation, sides, stride, reduce, layout))


def unfold(
    input: Tensor,
    kernel_size: IntOrInts,
    dilation: IntOrInts = 1,
    padding: WindowPadding = 0,
    stride: IntOrInts = 1,
    *,
    layout: str = "ncl",
) -> Tensor:
    """Copy out the sliding windows of an image: `(N, C, *size)` to `(N, C*K, L)`.

    As `F.unfold`, for every dtype and in 1 to 3 spatial dims. The arguments are `fold`'s.
    """
    return _call("unfold", _unfold, input, kernel_size, dilation, padding, stride, layout)


def _unfold(
    input: Tensor, kernel: Any, dilation: Any, padding: Any, stride: Any, layout: Any
) -> Call:
    arguments.require_type("unfold", "layout", layout, str)
    (kernel, dilation, stride), sides = arguments.window_lists(
        "unfold", padding, kernel_size=kernel, dilation=dilation, stride=stride
    )
    if sides is None:
        size = input.shape[-len(kernel) :]
        sides = arguments.same_padding("unfold", size, kernel, dilation, stride)
    return fold_ops.im2col, frozen((kernel, dilation, sides, stride, "sum", layout))


def circular_pad(
    input: Tensor,
    pad: Sequence[int],
    *,
    memory_format: torch.memory_format = torch.contiguous_format,
) -> Tensor:
    """Wrap the trailing dims around. `pad` is `(before, after)` for each, the last dim first.

    Negative pads crop first; the rest wraps, as often as it needs to.
    `memory_format=torch.preserve_format` keeps channels_last.
    """
    return _call("circular_pad", _wrap, input, "circular_pad", pad, None, None, memory_format)


def _wrap(
    input: Tensor,
    op: str,
    pad: Sequence[int],
    constant: tuple[bool, ...] | None,
    value: float | None,
    memory_format: torch.memory_format,
) -> Call:
    arguments.require_type(op, "memory_format", memory_format, torch.memory_format)
    layout = None if memory_format == torch.contiguous_format else memory_format
    sides = tuple(arguments.integers(op, "pad", pad))
    return pad_ops.circular_pad, (sides, constant, value, layout)


def pad(
    input: Tensor,
    pad: Sequence[int],
    mode: str | Sequence[str] = "constant",
    value: float | None = None,
    *,
    memory_format: torch.memory_format = torch.contiguous_format,
) -> Tensor:
    """Stand in for `F.pad`: `"circular"` runs `circular_pad`, other single modes go to `F.pad`.

    `mode` may also be `"circular"` or `"constant"` for each padded dim, in `pad`'s order, done in
    one pass. A cell outside the input on any constant dim is `value`. `memory_format` applies to
    these and to `"circular"`; what `F.pad` returns is left as it is.
    """
    if isinstance(mode, str):
        if mode != "circular":
            return _stock_pad(input, pad, mode, value)
        return _call(
            "pad", _wrap, input, "pad", pad, None, arguments.fill_value(value), memory_format
        )
    if not isinstance(mode, (tuple, list)):
        raise arguments.bad_type("pad", "mode", "a str or a sequence of str", mode)
    for name in mode:
        arguments.require_type("pad", "each mode", name, str)
        if name not in ("circular", "constant"):
            raise RuntimeError(
                f"pad: expected each mode to be 'circular' or 'constant', but got {name!r}"
            )
    constant = tuple([name == "constant" for name in mode])
    return _call(
        "pad", _wrap, input, "pad", pad, constant, arguments.fill_value(value), memory_format
    )


def transdata(
    input: Tensor,
    src: str | int,
    dst: str | int,
    *,
    shape: Sequence[int] | None = None,
    groups: int = 1,
    c0: int | None = None,
    group_layout: str = "stacked",
) -> Tensor:
    """Move a tensor between plain and blocked layouts. Padding is zero; the way back is exact.

    Args:
        src, dst: `ND`, an order of the letters NCHW or NCDHW, `NC1HWC0`, `NDC1HWC0`, `FRACTAL_Z`,
            `FRACTAL_Z_3D`, `FRACTAL_NZ`, or one of torch_npu's format ids.
        shape: the unpadded shape, in `dst`'s order if that is plain, else as N, C, (D,) H, W.
            The Z formats cannot be left without it; the others then keep their padding.
        groups: the convolution's groups.
        c0: the block's width. It defaults to 32 bytes, or to the input's last dim when unpacking.
        group_layout: `"stacked"` packs each group alone; `"diagonal"` is CANN's, for Z formats.
    """
    return _call("transdata", _transdata, input, src, dst, shape, groups, c0, group_layout)


def _transdata(
    input: Tensor, src: Any, dst: Any, shape: Any, groups: Any, c0: Any, group_layout: Any
) -> Call:
    op = "transdata"
    arguments.require_type(op, "group_layout", group_layout, str)
    c0 = None if c0 is None else arguments.integer(op, "c0", c0)
    src, c0 = arguments.format_name("src", src, c0)
    dst, c0 = arguments.format_name("dst", dst, c0)
    sizes = None if shape is None else arguments.integers(op, "shape", shape)
    groups = arguments.integer(op, "groups", groups)
    return reorder_ops.transdata, frozen((src, dst, sizes, groups, c0, group_layout))


def confusion_transpose(input: Tensor, scene: str, shape: Sequence[int] | None = None) -> Tensor:
    """Transpose attention heads between ND and FRACTAL_NZ (`c0=16`), in one pass.

    `scene` is one of Ascend C's ten names, such as `"NZ2ND_0213"`. The six NZ scenes need
    `shape=(B, N, S, P)`: batch, heads, sequence and head size.
    """
    return _call("confusion_transpose", _confusion_transpose, input, scene, shape)


def _confusion_transpose(input: Tensor, scene: Any, shape: Any) -> Call:
    op = "confusion_transpose"
    arguments.require_type(op, "scene", scene, str)
    sizes = None if shape is None else tuple(arguments.integers(op, "shape", shape))
    return reorder_ops.confusion_transpose, (scene, sizes)


def backend_for(tensor: Tensor) -> str:
    """Which code runs the ops on this tensor's device: `"cpu"`, `"ascend"` or `"portable"`."""
    arguments.require_type("backend_for", "tensor", tensor, Tensor)
    return _backends.for_device(tensor.device.type)[0]
