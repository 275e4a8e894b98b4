"""fold and unfold with a `padding_mode`: a pad or its adjoint, beside windows with no padding."""

from functools import lru_cache

import torch
from torch import Tensor

from ._arguments import pad_order
from ._geometry.checks import Shape, is_whole, require, require_mean
from ._geometry.padding import Modes, forward_padding
from ._geometry.windows import fold_windows, unfold_windows
from ._interop.tracing import run
from ._ops import fold as fold_ops
from ._ops import pad as pad_ops
from ._ops.launches import Args
from ._portable.integers import limbs, rounded_mean
from ._torch_private import holds_memory


@lru_cache(maxsize=256)
def _check(op: str, shape: Shape, args: Args, pad: Shape, modes: Modes) -> None:
    """Both steps, before the first one runs."""
    windows = (fold_windows if op == "fold" else unfold_windows)(shape, *args)
    forward_padding(op, windows.image_shape, pad, modes)


def _pad_for(op: str, x: Tensor, args: Args, modes: Modes) -> tuple[Shape, Modes]:
    """The op's padding, as a pad's two arguments."""
    sides = args[-4]
    for side in sides:
        if type(side) is int:
            require(side >= 0, lambda: f"{op}: expected padding to be at least 0, but got {sides}")
    pad = pad_order(sides, len(modes)), modes[::-1]
    if holds_memory(x):
        _check(op, x.shape, args, *pad)
    return pad


def unfold(x: Tensor, args: Args, modes: Modes) -> Tensor:
    """`args` are im2col's."""
    kernel, dilation, _, *rest = args
    padded = run(pad_ops.pad, x, *_pad_for("unfold", x, args, modes))
    return run(fold_ops.im2col, padded, kernel, dilation, (0,) * len(modes), *rest)


def widened(x: Tensor) -> Tensor:
    """So that two sums in a row round once."""
    if x.is_complex():
        return x.to(torch.complex64) if x.element_size() < 8 else x
    return x.float() if x.is_floating_point() and x.element_size() < 4 else x


def fold(x: Tensor, args: Args, modes: Modes) -> Tensor:
    """`args` are col2im's."""
    size, kernel, dilation, _, stride, reduce, layout = args
    if reduce not in ("sum", "mean"):
        raise RuntimeError(f"fold: expected reduce to be 'sum' or 'mean', but got {reduce!r}")
    pad, pad_modes = _pad_for("fold", x, args, modes)
    padded = tuple([n + pad[-2 - 2 * i] + pad[-1 - 2 * i] for i, n in enumerate(size)])
    window = padded, kernel, dilation, (0,) * len(size), stride, "sum", layout

    def summed(columns: Tensor) -> Tensor:
        return run(pad_ops.pad_backward, run(fold_ops.col2im, columns, *window), pad, pad_modes)

    if reduce == "sum":
        return summed(widened(x)).to(x.dtype)
    require_mean("fold", x.dtype)
    taps = 1
    for n in kernel:
        taps = taps * n
    plane = (x.shape[-2], taps) if layout == "nlc" else (taps, x.shape[-1])
    one = x.new_ones((), dtype=torch.int64 if is_whole(x.dtype) else torch.float32)
    cover = summed(one.expand(plane)).clamp(min=1)
    if is_whole(x.dtype):
        return rounded_mean([summed(limb) for limb in limbs(x)], cover, x)
    return (summed(widened(x)) / cover).to(x.dtype)
