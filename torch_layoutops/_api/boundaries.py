"""fold and unfold with a `padding_mode`: a pad or its adjoint, beside windows with no padding."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from .._backends.aten.integers import limbs, rounded_mean
from .._compat.dispatch import holds_memory
from .._geometry.checks import Shape, ceil_div, is_whole, require, require_mean, require_one_of
from .._geometry.modes import Modes
from .._geometry.padding import forward_padding
from .._geometry.windows import WindowAxis, Windows, fold_windows, unfold_windows
from .._ops import fold as fold_ops
from .._ops import pad as pad_ops
from .._ops.spec import Args
from .._ops.tracing import run
from .arguments import pad_order


@lru_cache(maxsize=256)
def _check(op: str, shape: Shape, args: Args, pad: Shape, modes: Modes) -> None:
    """Check both the windows and the pad, before either runs."""
    windows = (fold_windows if op == "fold" else unfold_windows)(shape, *args)
    forward_padding(op, windows.image_shape, pad, modes)


def _pad_for(op: str, x: Tensor, args: Args, modes: Modes) -> tuple[Shape, Modes]:
    """Turn the op's padding into the `pad` and `mode` arguments of a pad."""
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
    """Convert half types to float32 precision, so that two sums in a row round only once."""
    if x.is_complex():
        return x.to(torch.complex64) if x.element_size() < 8 else x
    return x.float() if x.is_floating_point() and x.element_size() < 4 else x


def fold(x: Tensor, args: Args, modes: Modes) -> Tensor:
    """`args` are col2im's."""
    pad = _pad_for("fold", x, args, modes)[0]
    widens = args[-2] == "mean" if is_whole(x.dtype) else x.element_size() < 4
    if widens and holds_memory(x) and not (x.requires_grad and torch.is_grad_enabled()):
        windows = fold_windows(x.shape, *args)
        edges = {d: _edge(a) for d, a in enumerate(windows.axes) if _has_edges(a, modes[d])}
        if sum(2 * edge.windows / windows.axes[d].windows for d, edge in edges.items()) < 1:
            return _fold_by_edges(x, args, modes, windows, edges)
    return _padded_fold(x, args, pad, modes[::-1])


class _Edge(NamedTuple):
    """One end of an axis."""

    pixels: int  # that the padding can add to
    windows: int  # that give those pixels, and the padding, all their terms


def _has_edges(a: WindowAxis, mode: str) -> bool:
    return mode != "constant" and a.before + a.after > 0


def _edge(a: WindowAxis) -> _Edge:
    side = max(a.before, a.after)
    return _Edge(side + 1, ceil_div(2 * side + 1, a.stride) + 1)


def _fold_by_edges(
    x: Tensor, args: Args, modes: Modes, windows: Windows, edges: dict[int, _Edge]
) -> Tensor:
    """Widens only the columns near the edges. Every other pixel is as with zero padding.

    Cutting out the middle windows along an axis leaves a narrower image with the same two edges.
    """
    out, rank = fold_ops.col2im(x, *args), len(modes)
    pad = pad_order(args[-4], rank), modes[::-1]
    place = x.dim() - 1 - windows.tokens
    cells = x.unflatten(place, [a.windows for a in windows.axes])
    # A pole's rows come from the far side of the dim inside it, so its own edges are written last.
    for d, edge in reversed(edges.items()):
        a, dim = windows.axes[d], d - rank
        cut = (a.windows - 2 * edge.windows) // 2 * 2  # the dim inside a pole must stay even
        head, _, tail = cells.tensor_split([edge.windows, edge.windows + cut], place + d)
        columns = torch.cat([head, tail], place + d).flatten(place, place + rank - 1)
        size = (*args[0][:d], a.size - cut * a.stride, *args[0][d + 1 :])
        narrow = _padded_fold(columns, (size, *args[1:]), *pad)
        for start in (0, -edge.pixels):
            out.narrow(dim, start, edge.pixels).copy_(narrow.narrow(dim, start, edge.pixels))
    return out


def _padded_fold(x: Tensor, args: Args, pad: Shape, pad_modes: Modes) -> Tensor:
    size, kernel, dilation, _, stride, reduce, layout = args
    padded = tuple([n + pad[-2 - 2 * i] + pad[-1 - 2 * i] for i, n in enumerate(size)])
    window = padded, kernel, dilation, (0,) * len(size), stride, "sum", layout

    def summed(columns: Tensor) -> Tensor:
        return run(pad_ops.pad_backward, run(fold_ops.col2im, columns, *window), pad, pad_modes)

    if reduce == "sum":
        return summed(widened(x)).to(x.dtype)
    require_one_of("fold", "reduce", reduce, ("sum", "mean"))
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
