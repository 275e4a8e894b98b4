"""conv and conv_transpose: torch's convolutions, with our boundaries around them."""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from .._geometry.convs import Conv
from .._ops import tracing
from . import arguments, fx
from .arguments import IntOrInts, ModeOrModes, WindowPadding
from .local_convs import convolve_locally, is_sharded, spread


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
    """Return the sizes as constants, even in a trace."""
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
    """Check the arguments, and bring each of their forms to the one that `Conv` holds."""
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


def halos() -> Any:
    return import_module(".halos", __package__)


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    plan: Conv,
    layout: torch.memory_format | None = torch.preserve_format,
    pads_again: bool = True,
) -> Tensor:
    """Pad into `layout`, and convolve. With `pads_again`, backward saves no padded copy."""
    if is_sharded(x):
        return halos().conv(x, weight, bias, plan, pads_again)
    return convolve_locally(x, weight, bias, plan, layout, pads_again)
