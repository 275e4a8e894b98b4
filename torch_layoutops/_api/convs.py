"""conv and conv_transpose: torch's convolutions, with our boundaries around them."""

from collections.abc import Callable
from importlib import import_module
from types import NoneType
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling, is_exporting
from torch.utils.checkpoint import checkpoint

from .._compat import saved_hooks
from .._compat.names import PLAIN_TYPES, TRACED_TYPES, holds_memory, only_backward_mode, version_of
from .._geometry.checks import Shape, require
from .._geometry.convs import Conv, require_fit
from .._ops import pad as pad_ops
from .._ops import tracing
from . import arguments, fx
from .arguments import IntOrInts, ModeOrModes, WindowPadding

_Format = torch.memory_format | None
# Bound now: programs replace the names in torch.nn.functional.
CONVS = torch.conv1d, torch.conv2d, torch.conv3d
TRANSPOSED_CONVS = torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d


def conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrInts = 1,
    padding: WindowPadding = 0,
    dilation: IntOrInts = 1,
    groups: int = 1,
    *,
    padding_mode: ModeOrModes = "zeros",
) -> Tensor:
    """`pad`, then `F.conv1d`, `2d` or `3d` by the weight's rank. It saves no padded copy.

    Args:
        padding: an int, an int or `(before, after)` for each dim, `"valid"` or `"same"`.
        padding_mode: one of `pad`'s modes, or one for each dim, outermost first.
    """
    given = weight, bias, stride, padding, dilation, groups, padding_mode
    if (proxy := fx.recorded(conv, input, given)) is not None:
        return proxy
    return convolve(input, weight, bias, settled("conv", input, *given))


def conv_transpose(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrInts = 1,
    padding: WindowPadding = 0,
    output_padding: IntOrInts = 0,
    groups: int = 1,
    dilation: IntOrInts = 1,
    *,
    padding_mode: ModeOrModes = "zeros",
) -> Tensor:
    """The adjoint of `conv` in its input, plus the bias.

    What `F.conv_transposeNd` would crop is added to the cell that the mode copies there.
    With `padding="same"`, the result is `stride` times the input's size.
    """
    given = weight, bias, stride, padding, output_padding, groups, dilation, padding_mode
    if (proxy := fx.recorded(conv_transpose, input, given)) is not None:
        return proxy
    op = "conv_transpose"
    plan = settled(op, input, weight, bias, stride, padding, dilation, groups, padding_mode)
    rank = len(plan.modes)
    extra = tuple(arguments.per_dim(op, "output_padding", output_padding, rank))
    if isinstance(padding, str) and padding.lower() == "same":
        if any(extra):
            raise RuntimeError(f"{op}: expected no output_padding with 'same', but got {extra}")
        axes = zip(_kernel_size(weight), plan.dilation, plan.stride, strict=True)
        extra = tuple([max(s - d * (k - 1) - 1, 0) for k, d, s in axes])
    if is_sharded(input):
        return halos().conv_transpose(input, weight, bias, plan, extra)
    return spread(input, weight, bias, plan, extra)


def transposed_by(module: Any, input: Tensor, output_size: Any = None) -> Tensor:
    """The `forward` of a transposed conv's module, in its `padding_mode`."""
    weight, padding, extra = module.weight, module.padding, module.output_padding
    if output_size is not None:
        op, rank = "conv_transpose", weight.dim() - 2
        plan = settled(op, input, weight, None, module.stride, padding, module.dilation, 1, "zeros")
        least = plan.transposed_size(input.shape[-rank:], weight.shape[2:], (0,) * rank)
        if len(output_size) not in (rank, input.dim()):
            raise ValueError(f"{op}: expected output_size to have {rank} or {input.dim()} entries")
        padding, extra = plan.sides, [output_size[i - rank] - least[i] for i in range(rank)]
        if not all(0 <= n < step for n, step in zip(extra, plan.stride, strict=True)):
            raise ValueError(
                f"{op}: expected output_size to be from {least} to less than a stride more, "
                f"but got {output_size}"
            )
    window = module.stride, padding, extra, module.groups, module.dilation
    return conv_transpose(input, weight, module.bias, *window, padding_mode=module.padding_mode)


def _kernel_size(weight: Tensor) -> list[int]:
    """As constants, even in a trace."""
    with tracing.unwarned():
        return [int(k) for k in weight.shape[2:]]


def settled(
    op: str,
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    mode: Any,
) -> Conv:
    """The arguments in one form."""
    arguments.require_type(op, "input", x, Tensor)
    arguments.require_type(op, "weight", weight, Tensor)
    if bias is not None:
        arguments.require_type(op, "bias", bias, Tensor)
    rank = len(weight.shape) - 2
    if not 1 <= rank <= 3 or x.dim() - rank not in (1, 2):
        raise RuntimeError(
            f"{op}: expected weight to have 3 to 5 dims, and input as many or one fewer, but got "
            f"{rank + 2} and {x.dim()}"
        )
    strides = tuple(arguments.per_dim(op, "stride", stride, rank))
    dilations = tuple(arguments.per_dim(op, "dilation", dilation, rank))
    sides = arguments.conv_sides(op, padding, rank)
    if sides is None:  # which needs the size only under a conv's stride
        size = [
            n if s != 1 and op == "conv" else s
            for n, s in zip(x.shape[-rank:], strides, strict=True)
        ]
        flat = arguments.same_padding(op, size, _kernel_size(weight), dilations, strides)
        sides = tuple(zip(flat[::2], flat[1::2], strict=True))
    modes = arguments.modes(op, "padding_mode", mode, rank)
    return Conv(strides, sides, dilations, modes, arguments.integer(op, "groups", groups))


def is_sharded(x: object) -> bool:
    return type(x).__name__ == "DTensor"  # whose module takes long to import


def halos() -> Any:
    return import_module(".halos", __package__)


def autocast(*tensors: Any) -> list[Any]:
    """Ahead of the conv, so that the pad moves the narrower type, and that is what is saved."""
    device = tensors[0].device.type
    if device == "meta" or not torch.is_autocast_enabled(device):
        return list(tensors)
    dtype = torch.get_autocast_dtype(device)
    cast = [x is not None and x.is_floating_point() and x.dtype != torch.float64 for x in tensors]
    return [x.to(dtype) if wanted else x for x, wanted in zip(tensors, cast, strict=True)]


class _PaddedAgain(torch.autograd.Function):
    """Keeps the input, and pads it again in backward. Correcting the borders of a zero-padded conv
    instead takes half as long again."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, plan: Conv, layout: _Format
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.options = plan, layout, None if bias is None else bias.shape
        return _padded_conv(pad_ops.pad, x, weight, bias, plan, layout)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (plan, layout, bias_shape) = ctx.saved_tensors, ctx.options
        pad, modes, own = plan.split()
        padded = pad_ops.pad(x, pad, modes, None, layout)
        window = plan.stride, own, plan.dilation, False, (0,) * len(own), plan.groups
        to_padded, *others = torch.ops.aten.convolution_backward(
            grad, padded, weight, bias_shape, *window, ctx.needs_input_grad[:3]
        )
        del padded
        to_x = (
            pad_ops.pad_backward(to_padded, pad, modes, layout) if ctx.needs_input_grad[0] else None
        )
        asked = zip(others, ctx.needs_input_grad[1:3], strict=True)
        return to_x, *(found if needed else None for found, needed in asked), None, None


def _padded_conv(
    padder: Callable[..., Tensor],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    plan: Conv,
    layout: _Format,
) -> Tensor:
    pad, modes, own = plan.split()
    padded = padder(x, pad, modes, None, layout) if pad else x
    return CONVS[len(own) - 1](padded, weight, bias, plan.stride, own, plan.dilation, plan.groups)


def _pad(x: Tensor, *args: Any) -> Tensor:
    return tracing.run(pad_ops.pad, x, *args)


def _recomputed_pad(x: Tensor, *args: Any) -> Tensor:
    """A compiler decides for itself what to save, unless it is told."""
    return checkpoint(lambda y: _pad(y, *args), x, use_reentrant=False)


def require_unchanged(x: Tensor, out: Tensor) -> Tensor:
    """Make the backward of `out` raise if `x` is changed in place before it, and return `out`.

    Torch checks this for a saved tensor, but not for one that a hook has packed, nor for the shard
    of a DTensor.
    """
    is_hidden = is_sharded(x) or (type(x) in PLAIN_TYPES and saved_hooks.may_hide_changes())
    if out.grad_fn is None or not is_hidden:
        return out
    counter, version = x.detach(), version_of(x)
    if not is_sharded(x):
        counter.data = x.new_empty(0)  # it goes on counting the changes of `x`, and holds no memory

    def check(_: Any) -> None:
        if version_of(counter) != version:
            raise RuntimeError(
                "conv: its input has been modified by an inplace operation, but the gradient needs "
                "it. Write `x = x + conv(x)` in place of `x += conv(x)`."
            )

    out.grad_fn.register_prehook(check)
    return out


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    plan: Conv,
    layout: _Format = torch.preserve_format,
    pads_again: bool = True,
) -> Tensor:
    """`layout` is that of the padded input."""
    if is_sharded(x):
        return halos().conv(x, weight, bias, plan, pads_again)
    if holds_memory(x):
        require_fit("conv", x.shape, weight.shape, plan, None)
    # Some subclasses, such as those of torch's per-sample gradients, allow nothing but the conv.
    is_plain = all(type(t) in (*PLAIN_TYPES, *TRACED_TYPES, NoneType) for t in (weight, bias))
    x, weight, bias = autocast(x, weight, bias) if is_plain else (x, weight, bias)
    if x.dim() < len(weight.shape):
        return convolve(x.unsqueeze(0), weight, bias, plan, None, pads_again).squeeze(0)
    learns = is_plain and any(t is not None and t.requires_grad for t in (x, weight, bias))
    if pads_again and learns and torch.is_grad_enabled() and plan.split()[0]:
        if is_dynamo_compiling() and not is_exporting():
            return _padded_conv(_recomputed_pad, x, weight, bias, plan, layout)
        # Stock's conv of complex numbers is a composite, with no backward op to call.
        is_eager = not (is_compiling() or x.is_complex() or torch.jit.is_tracing())
        # A checkpoint drops the copy anyway, and would not notice a change of `x` in place.
        if is_eager and only_backward_mode() and not saved_hooks.may_recompute:
            return require_unchanged(x, _PaddedAgain.apply(x, weight, bias, plan, layout))
    return _padded_conv(_pad, x, weight, bias, plan, layout)


def spread(x: Tensor, weight: Tensor, bias: Tensor | None, plan: Conv, extra: Shape) -> Tensor:
    """A transposed conv. `extra` is its output_padding."""
    if holds_memory(x):
        require_fit("conv_transpose", x.shape, weight.shape, plan, extra)
    pad, modes, own = plan.split()
    stock, window = (
        TRANSPOSED_CONVS[len(own) - 1],
        (plan.stride, own, extra, plan.groups, plan.dilation),
    )
    if not pad:
        return stock(x, weight, bias, *window)
    if bias is not None and not torch.jit.is_tracing():
        channels = weight.shape[1] * plan.groups
        require(
            bias.dim() == 1 and bias.shape[0] == channels,
            lambda: f"conv_transpose: expected a bias of {channels}, but got {tuple(bias.shape)}",
        )
    layout = torch.preserve_format if x.dim() == weight.dim() else None
    out = tracing.run(pad_ops.pad_backward, stock(x, weight, None, *window), pad, modes, layout)
    return out if bias is None else out + bias.to(out.dtype).reshape(-1, *[1] * len(own))
