"""Finds aggregate, correlate and splat in programs that write them with columns.

The first two are an unfold, views, a product and a sum. The third is a product, perhaps a sum,
views and a fold. The backward pass of each is made of the same patterns.

To see through the views, they are replayed on dense columns, or undone on them. The stride of each
dim of the product then says whether it runs through planes, taps or windows.
"""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from ..._backends.aten.gathers import assumed
from ..._geometry.checks import Shape, always
from ..._geometry.products import DTYPES
from ..._geometry.windows import Windows
from ..._ops import fold as fold_ops
from ..._ops import products as ops
from .fusion import RESHAPES, VIEWS, Match, Values, aten_name, is_elementwise, task_of

Dims = list[int]
_SAME_CELLS = "clone", "convert_element_type"


class _Roles(NamedTuple):
    """The dims of the product that run through each part of the columns, outermost first."""

    images: Dims  # the last of these may go on into the channels
    channels: Dims
    taps: Dims
    windows: Dims
    sets: Dims  # along which the columns are broadcast


def _is_one(size: int) -> bool:
    return always(size == 1)


def _dtype(node: Any) -> Any:
    """Return None for anything but a tensor's node."""
    return getattr(node.meta.get("val"), "dtype", None) if isinstance(node, Node) else None


def _roles(cells: Tensor, columns: Tensor, shape: Shape, windows: Windows) -> _Roles | None:
    """Sort the product's dims by role, or return None if `cells` is no view of `columns`."""
    if windows.mean or cells.untyped_storage() is not columns.untyped_storage():
        return None
    cells, roles = cells.expand(shape), _Roles([], [], [], [], [])
    taps, count = prod(a.kernel for a in windows.axes), prod(a.windows for a in windows.axes)
    parts = [(roles.taps, taps), (roles.channels, windows.channels)]
    parts.insert(2 * windows.tokens, (roles.windows, count))
    left = [dim for dim, size in enumerate(shape) if not _is_one(size)]
    roles.sets.extend(dim for dim in left if always(cells.stride(dim) == 0))
    left, stride, end = [dim for dim in left if dim not in roles.sets], 1, 1
    for found, size in [*parts, (roles.images, windows.batch)]:
        end *= size
        while not assumed(stride == end):
            dim = next((dim for dim in left if assumed(cells.stride(dim) == stride)), None)
            if dim is None or not assumed(stride * shape[dim] <= end):
                if found is roles.channels and not windows.tokens:
                    break
                return None
            found.insert(0, dim)
            left.remove(dim)
            stride *= shape[dim]
    return roles if roles.taps and not left else None


def _varying(node: Node, depth: int = 3) -> set[int]:
    """The dims along which its cells may differ, counted from the end."""
    value = node.meta.get("val")
    if not isinstance(value, Tensor):
        return set()
    if is_elementwise(node) and depth:  # such as the gradient of a mean
        return {dim for each in node.all_input_nodes for dim in _varying(each, depth - 1)}
    dims = range(-value.dim(), 0)
    return {
        dim for dim in dims if not (_is_one(value.shape[dim]) or always(value.stride(dim) == 0))
    }


class _Operand(NamedTuple):
    value: Tensor
    varies: set[int]  # along these dims of the product

    def arranged(
        self, shape: Shape, dims: Dims, sizes: Sequence[int], dtype: torch.dtype
    ) -> Tensor:
        """Put the product's `dims` in that order, drop the others, and reshape to `sizes`."""
        value = self.value[(None,) * (len(shape) - self.value.dim())]
        for dim in set(range(len(shape))) - self.varies:
            value = value.narrow(dim, 0, 1)
        rest = [dim for dim in range(len(shape)) if dim not in dims]
        ordered = value.to(dtype).permute(*rest, *dims)
        return ordered.expand(*[1] * len(rest), *[shape[dim] for dim in dims]).reshape(sizes)


def _operand(node: Node, rank: int, values: Values) -> _Operand:
    return _Operand(values(node), {rank + dim for dim in _varying(node)})


class _Call(NamedTuple):
    """One of the three ops, in the terms of the product's dims."""

    shape: Shape
    roles: _Roles
    inner: Dims  # the channels of one group
    windows: Windows
    dtype: torch.dtype

    @property
    def groups(self) -> int:
        return self.windows.channels // prod(self.shape[dim] for dim in self.inner)

    def layout(self, has_taps: bool) -> tuple[Dims, list[int]]:
        """Return the product's dims in the order of the op's weights or query, and that shape."""
        images, channels, taps, places, sets = self.roles
        own = [dim for dim in channels if not (has_taps and dim in self.inner)]
        middle = [prod(self.shape[dim] for dim in dims) for dims in (sets, taps)][: 1 + has_taps]
        sizes = [self.windows.batch, self.groups if has_taps else self.windows.channels, *middle]
        sizes += [a.windows for a in self.windows.axes]
        return images + own + sets + taps * has_taps + places, sizes

    def given(self, operand: _Operand, has_taps: bool) -> Tensor:
        return operand.arranged(self.shape, *self.layout(has_taps), self.dtype)

    def returned(self, out: Tensor, has_taps: bool) -> Tensor:
        """Give the op's result all the product's dims, with size 1 where they are summed."""
        kept = self.layout(has_taps)[0]
        dims = [dim for dim in range(len(self.shape)) if dim not in kept] + kept
        out = out.reshape([self.shape[dim] if dim in kept else 1 for dim in dims])
        return out.permute([dims.index(dim) for dim in range(len(dims))])

    def window(self) -> tuple[Any, ...]:
        axes = self.windows.axes
        kernel, dilation, stride = zip(
            *[(a.kernel, a.dilation, a.stride) for a in axes], strict=True
        )
        sides = [side for a in axes for side in (a.before, a.after)]
        return kernel, dilation, sides, stride, ["constant"] * len(axes)


def _sharing(roles: _Roles, weights: _Operand) -> Dims | None:
    """The channels' dims along which the weights are constant, if those are the innermost."""
    shared = [dim for dim in roles.channels if dim not in weights.varies]
    if not shared and weights.varies.isdisjoint(roles.taps):
        return None  # repeated for each tap, they would be as large as the columns
    return shared if shared == roles.channels[len(roles.channels) - len(shared) :] else None


def _views_of(node: Any, also: Sequence[str] = ()) -> tuple[Node, list[Node]]:
    """Return the node that this one is a view or a copy of, and the steps between them."""
    steps: list[Node] = []
    while aten_name(node) in (*VIEWS, *_SAME_CELLS, *also):
        if _dtype(node) not in (*DTYPES, _dtype(node.args[0])):  # such a cast changes the values
            break
        steps.insert(0, node)
        node = node.args[0]
    return node, steps


def _replayed(step: Node, x: Tensor, values: Values) -> Tensor:
    """Apply a step to `x`. Copies are skipped, so a view has to become a `reshape`."""
    target: Any = torch.reshape if aten_name(step) in RESHAPES else step.target
    return x if aten_name(step) in _SAME_CELLS else target(x, *map_arg(step.args[1:], values))


def _summed_dims(total: Node, rank: int) -> set[int]:
    dims: Any = total.args[1] if len(total.args) > 1 else None
    return {dim % rank for dim in dims or range(rank)}


def _is_product(node: Any) -> bool:
    return aten_name(node) == "mul" and all(_dtype(each) in DTYPES for each in node.args)


def _sum_of_columns(
    total: Node, unfold: Node, steps: list[Node], other: Node, values: Values
) -> Tensor | None:
    windows, image = task_of(unfold, values).windows, values(unfold.all_input_nodes[0])
    cells = columns = image.new_empty(windows.columns_shape)
    for step in steps:
        cells = _replayed(step, cells, values)
    shape = torch.broadcast_shapes(cells.shape, values(other).shape)
    if (roles := _roles(cells, columns, shape, windows)) is None:
        return None
    operand, summed = _operand(other, len(shape), values), _summed_dims(total, len(shape))
    of_group = [dim for dim in roles.channels if dim in summed]
    rest = [d for d in summed if d not in (of_group or roles.taps) and not _is_one(shape[d])]
    dtype = torch.promote_types(_dtype(total.args[0]), _dtype(total))
    if rest or aten_name(total) == "mean":  # a half type must neither overflow nor round midway
        dtype = torch.promote_types(dtype, torch.float32)
    image = (image if windows.batched else image.unsqueeze(0)).to(dtype)
    if summed >= {*roles.taps} and not of_group and (inner := _sharing(roles, operand)) is not None:
        call = _Call(shape, roles, inner, windows, dtype)
        out = call.returned(
            ops.aggregate.overload(image, call.given(operand, True), *call.window()), False
        )
    elif (
        of_group
        and roles.channels[-len(of_group) :] == of_group
        and operand.varies.isdisjoint(roles.taps)
    ):
        call = _Call(shape, roles, of_group, windows, dtype)
        query = call.given(operand, False)
        out = call.returned(ops.correlate.overload(image, query, *call.window(), call.groups), True)
    else:
        return None
    if rest:
        out = out.sum(rest, keepdim=True)
    if aten_name(total) == "mean":
        out = out / prod(shape[dim] for dim in summed)
    out = out if total.meta["val"].dim() == len(shape) else out.squeeze([*summed])
    return out.to(_dtype(total)).contiguous()


def _fold_of_product(fold: Node, product: Node, steps: list[Node], values: Values) -> Tensor | None:
    first, second = (values(each) for each in product.args)  # type: ignore[arg-type]
    shape = torch.broadcast_shapes(first.shape, second.shape)
    stand_ins = [first.new_empty(()).expand(shape)]
    for step in steps:
        stand_in = _replayed(step, stand_ins[-1], values)
        stand_ins.append(first.new_empty(()).expand(stand_in.shape))
    windows = task_of(fold, lambda x: stand_ins[-1] if x is fold.args[0] else values(x)).windows
    cells = columns = first.new_empty(windows.columns_shape)
    for step, before in zip(steps[::-1], stand_ins[-2::-1], strict=True):
        if aten_name(step) == "permute":
            order: Any = step.args[1]
            cells = cells.movedim([*range(cells.dim())], order)
        else:
            summed = _summed_dims(step, before.dim()) if aten_name(step) == "sum" else ()
            kept = [1 if dim in summed else size for dim, size in enumerate(before.shape)]
            cells = cells.reshape(kept).expand(before.shape)
    if (roles := _roles(cells, columns, shape, windows)) is None:
        return None
    operands = [_operand(each, len(shape), values) for each in product.args]  # type: ignore[arg-type]
    for spread, weights in (operands, operands[::-1]):
        if spread.varies.isdisjoint(roles.taps) and (inner := _sharing(roles, weights)) is not None:
            dtype = torch.promote_types(_dtype(product), _dtype(fold))
            call = _Call(shape, roles, inner, windows, dtype)
            tensors = call.given(spread, False), call.given(weights, True)
            out = ops.splat.overload(*tensors, [a.size for a in windows.axes], *call.window())
            return out.reshape(windows.image_shape).to(_dtype(fold))
    return None


def find(node: Node) -> Match | None:
    """Match by the kinds of the nodes alone. The form returns None if the shapes do not fit."""
    if node.target is fold_ops.col2im.overload:
        product, steps = _views_of(node.args[0], ["sum"])
        if _is_product(product) and all(aten_name(step) != "expand" for step in steps):
            return Match([product, *steps], partial(_fold_of_product, node, product, steps))
    elif (
        aten_name(node) in ("sum", "mean") and _dtype(node) in DTYPES and _is_product(node.args[0])
    ):
        product = node.all_input_nodes[0]
        pair: Any = product.args
        for columns, other in (pair, pair[::-1]):
            unfold, steps = _views_of(columns)
            if (
                unfold.target is fold_ops.im2col.overload
                and _views_of(other)[0].target is not unfold.target
            ):
                return Match(
                    [unfold, *steps, product], partial(_sum_of_columns, node, unfold, steps, other)
                )
    return None
