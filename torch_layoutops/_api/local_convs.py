"""A convolution of one tensor on one device, with our pad or its gradient around torch's own."""

from collections.abc import Callable
from types import NoneType
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling, is_exporting

from .._compat import saved_hooks
from .._compat.autograd import version_of
from .._compat.compilers import TRACED_TYPES
from .._compat.dispatch import PLAIN_TYPES, holds_memory, only_backward_mode
from .._geometry.checks import Shape, require
from .._geometry.convs import Conv, require_fit
from .._ops import pad as pad_ops
from .._ops import tracing
from .._ops.autocast import autocast

_Format = torch.memory_format | None
# Bound now: programs replace the names in torch.nn.functional.
CONVS = torch.conv1d, torch.conv2d, torch.conv3d
TRANSPOSED_CONVS = torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d


def is_sharded(x: object) -> bool:
    return type(x).__name__ == "DTensor"  # whose module takes long to import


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
            grad, padded, weight, bias_shape, *window, wanted := ctx.needs_input_grad[:3]
        )
        del padded
        to_x = pad_ops.pad_backward(to_padded, pad, modes, layout) if wanted[0] else None
        asked = zip(others, wanted[1:], strict=True)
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
    """Pad under a checkpoint, which tells a compiler not to save the padded copy."""
    from torch.utils.checkpoint import checkpoint  # on torch 2.7, this imports sympy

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


def convolve_locally(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    plan: Conv,
    layout: _Format,
    pads_again: bool,
) -> Tensor:
    """Pad `x` into the memory format `layout`, and convolve. `pads_again` saves no padded copy."""
    if holds_memory(x):
        require_fit("conv", x.shape, weight.shape, plan, None)
    # Some subclasses, such as those of torch's per-sample gradients, allow nothing but the conv.
    is_plain = all(type(t) in (*PLAIN_TYPES, *TRACED_TYPES, NoneType) for t in (weight, bias))
    # Ahead of the conv, so that the pad moves the narrower type, and that is what is saved.
    x, weight, bias = autocast(x, weight, bias) if is_plain else (x, weight, bias)
    if x.dim() < len(weight.shape):
        return convolve_locally(x.unsqueeze(0), weight, bias, plan, None, pads_again).squeeze(0)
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
    stock = TRANSPOSED_CONVS[len(own) - 1]
    window = plan.stride, own, extra, plan.groups, plan.dilation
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
