"""aggregate, correlate and splat, as one multiply-add on a shifted view for each tap."""

from collections.abc import Iterator
from itertools import product

import torch
from torch import Tensor

from ..._compat.dispatch import holds_memory
from ..._geometry.products import Products
from ..._geometry.tasks import Aggregate, Correlate, Pad, PadGradient, Product, Splat
from .blank import as_new
from .dtypes import summable
from .pad_gradient import pad_gradient
from .padding import pad


def _taps(products: Products) -> Iterator[tuple[slice, ...]]:
    """For each tap, yield the cells of the padded image that lie under it."""
    for taps in product(*(range(axis.kernel) for axis in products.axes)):
        starts = [tap * a.dilation for tap, a in zip(taps, products.axes, strict=True)]
        yield tuple(
            slice(start, start + (a.windows - 1) * a.stride + 1, a.stride)
            for start, a in zip(starts, products.axes, strict=True)
        )


def _under(frame: Tensor, cells: tuple[slice, ...]) -> Tensor:
    return frame[(slice(None),) * (frame.dim() - len(cells)) + cells]


def _in_groups(products: Products, x: Tensor) -> Tensor:
    """View `x` as (N, G, C // G, M, ...), in the dtype of its sums. M is 1 if it has none."""
    sets = x.shape[2 : -len(products.axes)] or (1,)
    leading = products.batch, products.groups, products.channels, *sets
    return summable(x).reshape(*leading, *x.shape[-len(products.axes) :])


def _shifted(task: Product, image: Tensor) -> Iterator[Tensor]:
    padded = pad(Pad(task.padding, 0.0, shape=task.padding.output_shape), image)
    frame = _in_groups(task.products, padded)
    return (_under(frame, cells) for cells in _taps(task.products))


def _weight(products: Products, weights: Tensor, tap: int) -> Tensor:
    """One tap's weights, as (N, G, 1, M, *L)."""
    each = weights.select(2 + len(products.sets), tap).unsqueeze(2)
    return summable(each if products.sets else each.unsqueeze(2))


def aggregate(task: Aggregate, image: Tensor, weights: Tensor) -> Tensor:
    views = _shifted(task, image)
    sums = next(views) * _weight(task.products, weights, 0)
    # A traced graph may change nothing in place.
    add = Tensor.addcmul_ if holds_memory(sums) else Tensor.addcmul
    for tap, view in enumerate(views, 1):
        sums = add(sums, view, _weight(task.products, weights, tap))
    return as_new(sums.to(image.dtype).reshape(task.shape))


def correlate(task: Correlate, image: Tensor, query: Tensor) -> Tensor:
    query = _in_groups(task.products, query)
    sums = [(view * query).sum(2).to(image.dtype) for view in _shifted(task, image)]
    return as_new(torch.stack(sums, 3).reshape(task.shape))


def _spread(term: Tensor, cells: tuple[slice, ...], frame: Tensor) -> Tensor:
    """A tensor of the frame's shape that holds `term` at these cells, and zeros elsewhere."""
    sides = []
    for dim, each in reversed(list(enumerate(cells, 3))):
        if each.step != 1:
            gaps = [0, 0] * (term.dim() - dim - 1) + [0, each.step - 1]
            term = torch.constant_pad_nd(term.unsqueeze(dim + 1), gaps).flatten(dim, dim + 1)
            term = term.narrow(dim, 0, each.stop - each.start)
        sides += [each.start, frame.shape[dim] - each.stop]
    return torch.constant_pad_nd(term, sides)


def splat(task: Splat, values: Tensor, weights: Tensor) -> Tensor:
    products, padding = task.products, task.padding
    wide = _in_groups(products, values)
    frame = wide.new_zeros((*wide.shape[:3], *padding.output_shape[2:]))
    for tap, cells in enumerate(_taps(products)):
        term = (wide * _weight(products, weights, tap)).sum(3)
        if holds_memory(frame):
            _under(frame, cells).add_(term)
        else:
            frame = frame + _spread(term, cells, frame)
    back = PadGradient(padding, shape=task.shape, adds=True)
    return pad_gradient(back, frame.reshape(padding.output_shape)).to(task.dtype or values.dtype)
