"""circular_pad and its gradient, one axis at a time."""

import torch
from torch import Tensor

from .._geometry.checks import known_empty
from .._geometry.padding import PadAxis, Padding
from .dtypes import fresh, laid_out_as_new, movable, moved, summable, summed


def _places(axis: PadAxis, device: torch.device) -> Tensor:
    """For each output index, its distance from the first kept cell."""
    return torch.arange(axis.padded, device=device) - axis.lead


def _wrapped(axis: PadAxis, device: torch.device) -> Tensor:
    # The ONNX exporter rejects a tensor modulo a symbolic int, but takes a 0-d tensor.
    kept = torch.full((), axis.kept, dtype=torch.int64, device=device)
    return _places(axis, device).remainder(kept)


def _along(vector: Tensor, dim: int, rank: int) -> Tensor:
    return vector.reshape(-1, *[1] * (rank - dim - 1))


def _numbered(padding: Padding) -> list[tuple[int, PadAxis]]:
    return list(enumerate(padding.axes, len(padding.input_shape) - len(padding.axes)))


def _padded(x: Tensor, dim: int, axis: PadAxis, fill: Tensor | None) -> Tensor:
    """Pad one dim that is already cropped."""
    _, padded, _, kept, lead, wrap = axis
    trail = padded - kept - lead
    # Joining slices is several times faster than a gather, but would put guards on symbolic sizes.
    if wrap and all(isinstance(n, int) for n in axis) and max(lead, trail) <= kept:
        return torch.cat([x.narrow(dim, kept - lead, lead), x, x.narrow(dim, 0, trail)], dim)
    out = x.index_select(dim, _wrapped(axis, x.device))
    if wrap:
        return out
    places = _along(_places(axis, x.device), dim, x.dim())
    if fill is None:
        value = out.new_zeros(())
    else:  # a copy from the host could not be captured in a device's graph
        value = movable(fill) if x.is_cpu else out.new_empty(()).fill_(movable(fill))
    return torch.where((places >= 0) & (places < kept), out, value)


def pad(x: Tensor, padding: Padding, fill: Tensor | None, layout: torch.memory_format) -> Tensor:
    out = movable(x)
    for dim, axis in _numbered(padding):
        out = out.narrow(dim, axis.start, axis.kept)
    growing = [
        (dim, axis)
        for dim, axis in _numbered(padding)
        if not known_empty([axis.padded - axis.kept])
    ]
    for dim, axis in growing:
        out = _padded(out, dim, axis, fill)
    if not growing or not laid_out_as_new(out, layout):  # torch.cat keeps channels_last
        out = fresh(out, layout)
    return moved(out, x.dtype)


def pad_backward(grad: Tensor, padding: Padding, layout: torch.memory_format) -> Tensor:
    sums = summable(grad)
    for dim, axis in _numbered(padding):
        if axis.wrap:
            index = _along(_wrapped(axis, grad.device), dim, sums.dim()).expand(sums.shape)
            shape = (*sums.shape[:dim], axis.kept, *sums.shape[dim + 1 :])
            # -0.0 is the one start that leaves every first term as it is.
            sums = sums.new_full(shape, -0.0).scatter_add(dim, index, sums)
        else:
            sums = sums.narrow(dim, axis.lead, axis.kept)
    cropped = [0, 0] * grad.is_complex()
    for axis in reversed(padding.axes):
        cropped += [axis.start, axis.size - axis.start - axis.kept]
    return fresh(summed(torch.constant_pad_nd(sums, cropped), grad.dtype), layout)
