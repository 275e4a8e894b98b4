"""aggregate, correlate and splat: sliding windows that never write their columns."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .._compat.dispatch import unwatched
from .._ops import products as ops
from .._ops import tracing
from .._ops.autocast import autocast
from .._ops.launches import Call, Resolve, fast_path, frozen
from . import arguments, fx
from .arguments import IntOrInts, ModeOrModes, WindowPadding


def _call(
    public: Callable[..., Tensor], resolve: Resolve, first: Any, second: Any, *given: Any
) -> Tensor:
    """As `call_op`, for two tensors."""
    if (proxy := fx.recorded(public, first, (second, *given))) is not None:
        return proxy
    for name, tensor in zip(getattr(ops, public.__name__).names[:2], (first, second), strict=True):
        arguments.require_type(public.__name__, name, tensor, Tensor)
    first, second = autocast(first, second)
    if unwatched(first) and unwatched(second):
        return fast_path(resolve, first, given, (second,))
    op, args = resolve(first, second, *given)
    return tracing.run(op, first, second, *args)


def _window(
    op: str, size: Any, kernel: Any, dilation: Any, padding: Any, stride: Any, mode: Any
) -> tuple[Any, ...]:
    """(size, kernel_size, dilation, padding, stride, mode), as the ops take them."""
    named = {"output_size" if op == "splat" else "input's size": size, "kernel_size": kernel}
    (size, kernel, dilation, stride), sides = arguments.window_lists(
        op, padding, **named, dilation=dilation, stride=stride
    )
    if sides is None:
        sides = arguments.same_padding(op, size, kernel, dilation, stride)
    modes = arguments.modes(op, "padding_mode", mode, len(kernel))
    return frozen((size, kernel, dilation, sides, stride, modes))


def _size(op: str, input: Tensor) -> tuple[int, ...]:
    if not 3 <= input.dim() <= 5:
        raise RuntimeError(
            f"{op}: expected input to have shape (N, C, *size) with 1 to 3 spatial dims, "
            f"but got {tuple(input.shape)}"
        )
    return tuple(input.shape[2:])


def aggregate(
    input: Tensor,
    weights: Tensor,
    kernel_size: IntOrInts,
    dilation: IntOrInts = 1,
    padding: WindowPadding = 0,
    stride: IntOrInts = 1,
    *,
    padding_mode: ModeOrModes = "zeros",
) -> Tensor:
    """Sum each window of `input` under weights of its own, as an involution does.

    The window's arguments are `unfold`'s. It has T taps, and there are `L` windows along the dims.

    Args:
        input: `(N, C, *size)`.
        weights: `(N, G, [M,] T, *L)`, for G groups of channels. N, or any of `L`, may be 1.

    Returns:
        `(N, C, [M,] *L)`.
    """
    window = kernel_size, dilation, padding, stride, padding_mode
    return _call(aggregate, _aggregate, input, weights, *window)


def _aggregate(input: Tensor, weights: Tensor, *window: Any) -> Call:
    return ops.aggregate, _window("aggregate", _size("aggregate", input), *window)[1:]


def correlate(
    input: Tensor,
    query: Tensor,
    kernel_size: IntOrInts,
    dilation: IntOrInts = 1,
    padding: WindowPadding = 0,
    stride: IntOrInts = 1,
    *,
    groups: int = 1,
    padding_mode: ModeOrModes = "zeros",
) -> Tensor:
    """Take the dot product of each window's query with each of its taps, as local attention does.

    Args:
        input: `(N, C, *size)`.
        query: `(N, C, [M,] *L)`.
        groups: each of these G groups of channels has products of its own.

    Returns:
        `(N, G, [M,] T, *L)`, in `aggregate`'s terms.
    """
    window = kernel_size, dilation, padding, stride
    return _call(correlate, _correlate, input, query, *window, groups, padding_mode)


def _correlate(input: Tensor, query: Tensor, *given: Any) -> Call:
    op, (*window, groups, mode) = "correlate", given
    args = _window(op, _size(op, input), *window, mode)[1:]  # type: ignore[call-arg]
    return ops.correlate, (*args, arguments.integer(op, "groups", groups))


def splat(
    values: Tensor,
    weights: Tensor,
    output_size: IntOrInts,
    kernel_size: IntOrInts,
    dilation: IntOrInts = 1,
    padding: WindowPadding = 0,
    stride: IntOrInts = 1,
    *,
    padding_mode: ModeOrModes = "zeros",
) -> Tensor:
    """Add each window's value to its taps' pixels, under its weights: the adjoint of `aggregate`.

    Args:
        values: `(N, C, [M,] *L)`.
        weights: as for `aggregate`.

    Returns:
        `(N, C, *output_size)`.
    """
    window = output_size, kernel_size, dilation, padding, stride, padding_mode
    return _call(splat, _splat, values, weights, *window)


def _splat(values: Tensor, weights: Tensor, *window: Any) -> Call:
    return ops.splat, _window("splat", *window)
