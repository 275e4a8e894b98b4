"""aggregate, correlate and splat: the three derivatives of one sum over sliding windows.

That sum is of `columns[n, g, c, t, l] * weights[n, g, m, t, l] * query[n, g, c, m, l]`, for image
n, group g, channel c of the group, tap t, window l and set of weights m.
"""

from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from .checks import Shape, require, require_fits, require_one_of
from .modes import Modes
from .padding import Padding, forward_padding
from .windows import WindowAxis, unfold_windows

DTYPES = torch.float32, torch.float64, torch.float16, torch.bfloat16


class Products(NamedTuple):
    batch: int
    groups: int
    channels: int  # of one group
    sets: Shape  # (M,), or () if the shapes have no such dim
    axes: tuple[WindowAxis, ...]
    padding: Padding  # of the image

    @property
    def taps(self) -> int:
        return prod(axis.kernel for axis in self.axes)

    @property
    def query_shape(self) -> Shape:
        """The shape of correlate's query, of aggregate's result and of splat's values."""
        return *self.padding.input_shape[:2], *self.sets, *(axis.windows for axis in self.axes)

    @property
    def weights_shape(self) -> Shape:
        return self.batch, self.groups, *self.sets, self.taps, *self.query_shape[-len(self.axes) :]


def require_pair(op: str, names: tuple[str, str], first: Tensor, second: Tensor) -> None:
    require_one_of(op, names[0], first.dtype, DTYPES)
    if (first.dtype, first.device) != (second.dtype, second.device):
        raise RuntimeError(
            f"{op}: expected {names[1]} to be {first.dtype} on {first.device}, like {names[0]}, "
            f"but got {second.dtype} on {second.device}"
        )


def sets_of(op: str, name: str, shape: Shape, before: str, after: str, rank: int) -> Shape:
    """The dim M of a shape, if it has one. `before` and `after` name the dims around it."""
    least = 2 + bool(after) + rank
    if len(shape) not in (least, least + 1):
        raise RuntimeError(
            f"{op}: expected {name} to have shape ({before}, [M,] {after}*L) with {rank} dims of "
            f"windows, but got {tuple(shape)}"
        )
    return tuple(shape[2 : 2 + len(shape) - least])


def products(
    op: str, image: Shape, groups: int, sets: Shape, window: tuple[Shape, ...], modes: Modes
) -> Products:
    """Check a call. `window` is (kernel_size, dilation, padding, stride), all outermost first."""
    if len(image) != len(window[0]) + 2:
        raise RuntimeError(
            f"{op}: expected input to have shape (N, C, *size) with {len(window[0])} spatial dims, "
            f"but got {tuple(image)}"
        )
    kernel_size, dilation, window_padding, stride = window
    axes = unfold_windows(image, kernel_size, dilation, window_padding, stride, op=op).axes

    def message() -> str:
        return f"{op}: expected the groups to divide the {image[1]} channels, but got {groups}"

    require(groups >= 1, message)
    require(image[1] % groups == 0, message)
    sides = tuple([side for axis in axes[::-1] for side in (axis.before, axis.after)])
    padding = forward_padding(op, image, sides, modes[::-1])
    found = Products(image[0], groups, image[1] // groups, sets, axes, padding)
    require_fits(op, "the weights' size", found.weights_shape)
    require_fits(op, "the query's size", found.query_shape)
    return found


def require_shape(op: str, name: str, shape: Shape, expected: Shape, rank: int = 0) -> None:
    """Check a shape. If `rank` is given, N and the last `rank` dims may also be 1."""

    def message() -> str:
        also = ", or 1 for N or for a dim of windows" * bool(rank)
        return f"{op}: expected {name} to have shape {expected}{also}, but got {tuple(shape)}"

    require(len(shape) == len(expected), message)
    for dim, (size, wanted) in enumerate(zip(shape, expected, strict=True)):
        may_be_one = rank and not 0 < dim < len(shape) - rank
        if not may_be_one or isinstance(size, torch.SymInt) or size != 1:
            require(size == wanted, message)
