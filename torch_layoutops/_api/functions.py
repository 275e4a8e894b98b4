"""The public functions: they settle the forms of their arguments, then call the ops."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling, is_exporting

from .. import _backends
from .._compat.dispatch import holds_memory, unwatched
from .._geometry.formats import stored_rank
from .._geometry.tags import BASE_OF, TAG_IDS, name_of
from .._ops import fold as fold_ops
from .._ops import pad as pad_ops
from .._ops import reorder as reorder_ops
from .._ops import tracing
from .._ops.launches import Call, Resolve, fast_path, frozen
from .._ops.registration import announce_trace
from . import arguments, boundaries, fx, stock_calls
from .arguments import IntOrInts, ModeOrModes, WindowPadding

# Bound now, so that a program may put our `pad` in its place.
_stock_pad = torch.nn.functional.pad


def call_op(public: Callable[..., Tensor], resolve: Resolve, input: Any, *given: Any) -> Tensor:
    """Run the op that `resolve` picks. `given` are `public`'s other arguments, in its order."""
    if unwatched(input):
        try:
            return fast_path(resolve, input, given)
        except TypeError:  # a constant input may come with fx's proxies for sizes
            if (proxy := fx.recorded(public, input, given)) is None:
                raise
            return proxy
    if (proxy := fx.recorded(public, input, given)) is not None:
        return proxy
    arguments.require_type(public.__name__, "input", input, Tensor)
    op, args = resolve(input, *given)
    return tracing.traced(op, input, *args) if torch.jit.is_tracing() else op.overload(input, *args)


def _with_boundary(
    public: Callable[..., Tensor], resolve: Resolve, input: Any, *given: Any
) -> Tensor:
    """As `call_op`, for a fold or an unfold whose last argument is not the default mode."""
    if (proxy := fx.recorded(public, input, given)) is not None:
        return proxy
    arguments.require_type(public.__name__, "input", input, Tensor)
    op, args = resolve(input, *given)
    modes = arguments.modes(public.__name__, "padding_mode", given[-1], len(args[0]))
    if all(mode == "constant" for mode in modes):
        return tracing.run(op, input, *args)
    return (boundaries.fold if public is fold else boundaries.unfold)(input, args, modes)


def _is_default(padding_mode: Any) -> bool:
    return type(padding_mode) is str and padding_mode == "zeros"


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
    padding_mode: ModeOrModes = "zeros",
) -> Tensor:
    """Add sliding windows into an image: `(N, C*K, L)` to `(N, C, *output_size)`.

    As `F.fold`, in 1 to 3 spatial dims: the length of any sequence argument sets their number,
    and with none it is 2. N is optional. Half types add in float32 and round once.

    Args:
        padding: an int, an int or `(before, after)` for each dim, `"valid"` or `"same"`.
        reduce: `"mean"` divides each cell by the number of windows that cover it. For integers
            the sum is exact, and the quotient is rounded half to even.
        layout: `"nlc"` takes the columns as `(N, L, C*K)`.
        padding_mode: one of `pad`'s modes, or one for each dim, outermost first. What lands in the
            padding is added to the cell that the mode would have copied there.
    """
    call = call_op if _is_default(padding_mode) else _with_boundary
    window = kernel_size, dilation, padding, stride
    return call(fold, _fold, input, output_size, *window, reduce, layout, padding_mode)


def _fold(
    input: Tensor,
    size: Any,
    kernel: Any,
    dilation: Any,
    padding: Any,
    stride: Any,
    reduce: Any,
    layout: Any,
    _: Any,
) -> Call:
    reduce = arguments.word("fold", "reduce", reduce)
    layout = arguments.word("fold", "layout", layout)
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
    padding_mode: ModeOrModes = "zeros",
) -> Tensor:
    """Copy out the sliding windows of an image: `(N, C, *size)` to `(N, C*K, L)`.

    As `F.unfold`, for every dtype and in 1 to 3 spatial dims. The arguments are `fold`'s.
    """
    call = call_op if _is_default(padding_mode) else _with_boundary
    return call(
        unfold, _unfold, input, kernel_size, dilation, padding, stride, layout, padding_mode
    )


def _unfold(
    input: Tensor, kernel: Any, dilation: Any, padding: Any, stride: Any, layout: Any, _: Any
) -> Call:
    layout = arguments.word("unfold", "layout", layout)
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
    return call_op(circular_pad, _circular_pad, input, pad, memory_format)


def _circular_pad(input: Tensor, pad: Any, memory_format: Any) -> Call:
    sides = tuple(arguments.integers("circular_pad", "pad", pad))
    return pad_ops.circular_pad, (sides, None, None, _format("circular_pad", memory_format))


def _format(op: str, asked: Any) -> torch.memory_format | None:
    if asked is not None:
        arguments.require_type(op, "memory_format", asked, torch.memory_format)
    return None if asked == torch.contiguous_format else asked


def pad(
    input: Tensor,
    pad: Sequence[int],
    mode: ModeOrModes = "constant",
    value: float | None = None,
    *,
    memory_format: torch.memory_format | None = None,
) -> Tensor:
    """Stand in for `F.pad`, with more modes, and with one for each padded dim, in one pass.

    Args:
        mode: `"constant"` (or `"zeros"`), `"circular"`, `"reflect"`, `"symmetric"`, `"replicate"`,
            `"pole"` or `"pole_reflect"`; or one of those for each padded dim, in `pad`'s order.
        value: what a cell holds if it is outside the input on any constant dim.
        memory_format: by default `F.pad`'s, for a single mode that it has, and else contiguous.
    """
    if isinstance(mode, str) and (mode := mode.lower()) in ("constant", "zeros"):
        return _pad_by_stock(input, pad, "constant", value, memory_format)
    # A reflect or replicate pad that we would not speed up stays with stock. No mode or patch may
    # sway this: stock's saves its input, and a checkpoint must save the same when it recomputes.
    is_edge = isinstance(mode, str) and mode in stock_calls.EDGE_MODES
    if is_edge and not (stock_calls.edge_pad_is_faster(input) or fx.has_proxy(input, pad)):
        arguments.require_type("pad", "input", input, Tensor)
        with tracing.unwarned():
            pad = arguments.integers("pad", "pad", pad)  # an iterator can be read only once
            stock_takes = stock_calls.stock_takes(input, pad, str(mode))
        if stock_takes:
            return _pad_by_stock(input, pad, mode, value, memory_format)
    return call_op(_public_pad, _pad, input, pad, mode, value, memory_format)


_public_pad = pad  # inside it, its argument hides it


def _pad(input: Tensor, pad: Any, mode: Any, value: Any, memory_format: Any) -> Call:
    sides, fill = tuple(arguments.integers("pad", "pad", pad)), arguments.fill_value(value)
    single, layout = isinstance(mode, str), _format("pad", memory_format)
    modes = arguments.modes("pad", "mode", mode, len(sides) // 2 if single else None)
    if single and mode == "circular":
        return pad_ops.circular_pad, (sides, None, fill, layout)
    if single and memory_format is None and mode in stock_calls.EDGE_MODES:
        layout = stock_calls.stock_format(input)
    return pad_ops.pad, (sides, modes, fill, layout)


def _pad_by_stock(input: Tensor, *given: Any) -> Tensor:
    if (proxy := fx.recorded(pad, input, given)) is not None:
        return proxy
    if is_dynamo_compiling() or is_exporting():  # so that Inductor's faults with pads are mended
        announce_trace()
    sides, mode, value, memory_format = given
    if not isinstance(sides, (tuple, list)):
        sides = arguments.integers("pad", "pad", sides)
    if memory_format is None:
        return _stock_pad(input, sides, mode, value)
    arguments.require_type("pad", "input", input, Tensor)
    layout = pad_ops.output_format("pad", input, _format("pad", memory_format))
    out = _stock_pad(input, sides, mode, value)
    # The op, unlike Tensor.contiguous, takes any format under vmap and on an NPU.
    fits = out.stride() == torch.empty(out.shape, device="meta", memory_format=layout).stride()
    return out if fits else circular_pad(out, (), memory_format=layout)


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
            `FRACTAL_Z_3D`, `FRACTAL_NZ`, `FRACTAL_ZZ`, or one of torch_npu's format ids.
        shape: the unpadded shape, in `dst`'s order if that is plain, else as N, C, (D,) H, W.
            A weight cannot be unpacked without it; the others then keep their padding.
        groups: the convolution's groups.
        c0: the block's width. It defaults to 32 bytes, or to the input's last dim when unpacking.
        group_layout: `"stacked"` packs each group alone; `"diagonal"` is CANN's, for Z formats.
    """
    return call_op(transdata, _transdata, input, src, dst, shape, groups, c0, group_layout)


def _is_tagged_as(x: Tensor, src: str) -> bool:
    """Whether `src` names the format tag of `x` itself, and not a packing of its values."""
    if x.device.type != "npu" or src not in TAG_IDS:
        return False
    if not is_dynamo_compiling() and (tag := _backends.tag_of(x)) is not None:
        return name_of(tag.id) == src
    # The tag may be out of sight. Then too few dims leave no other meaning, and that needs no tag.
    return x.dim() < stored_rank(src) and not holds_memory(x)


def _for_values(src: str, dst: str, c0: int | None) -> tuple[str, int | None]:
    """`src` and `c0` for a tagged tensor's logical values. The kernel reads the storage itself."""
    base = name_of(BASE_OF[TAG_IDS[src]])
    if stored_rank(dst):
        return base, c0
    return dst if "ND" in (base, dst) else base, None  # ND's dims take any letters as they are


def _transdata(
    input: Tensor, src: Any, dst: Any, shape: Any, groups: Any, c0: Any, group_layout: Any
) -> Call:
    op = "transdata"
    group_layout = arguments.word(op, "group_layout", group_layout)
    c0 = None if c0 is None else arguments.integer(op, "c0", c0)
    src, c0 = arguments.format_name("src", src, c0)
    dst, c0 = arguments.format_name("dst", dst, c0)
    if _is_tagged_as(input, src):
        src, c0 = _for_values(src, dst, c0)
    sizes = None if shape is None else arguments.integers(op, "shape", shape)
    groups = arguments.integer(op, "groups", groups)
    return reorder_ops.transdata, frozen((src, dst, sizes, groups, c0, group_layout))


def confusion_transpose(input: Tensor, scene: str, shape: Sequence[int] | None = None) -> Tensor:
    """Transpose attention heads between ND and FRACTAL_NZ (`c0=16`), in one pass.

    `scene` is one of Ascend C's ten names, such as `"NZ2ND_0213"`. The six NZ scenes need
    `shape=(B, N, S, P)`: batch, heads, sequence and head size.
    """
    return call_op(confusion_transpose, _confusion_transpose, input, scene, shape)


def _confusion_transpose(input: Tensor, scene: Any, shape: Any) -> Call:
    op = "confusion_transpose"
    scene = arguments.word(op, "scene", scene).upper()
    sizes = None if shape is None else tuple(arguments.integers(op, "shape", shape))
    return reorder_ops.confusion_transpose, (scene, sizes)


def backend_for(tensor: Tensor) -> str:
    """Which code runs the ops on its device: `"cpu"`, `"ascend"`, `"triton"` or `"portable"`."""
    arguments.require_type("backend_for", "tensor", tensor, Tensor)
    return _backends.for_device(tensor.device.type)[0]
