"""transdata, which is its own adjoint, and confusion_transpose with its adjoint."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from .._backends import blank
from .._geometry.checks import CACHE_ENTRIES, Shape, known_empty
from .._geometry.formats import ND, NZ, parse_format, transdata_reorder
from .._geometry.layouts import BLOCK, Layout, Reorder
from .._geometry.scenes import PERMUTATIONS, scene_reorder
from .registration import Call, Kernel, Mode, register_linear

_Sizes = Sequence[int] | None


def _frozen(shape: _Sizes) -> Shape | None:
    return None if shape is None else tuple(shape)


def _run(mode: Mode, op: str, x: Tensor, reorder: Reorder) -> Tensor:
    return (blank if known_empty(reorder.sizes) else mode.select(op, x)).reorder(x, reorder)


def _transdata_kernel(mode: Mode) -> Kernel:
    checked = mode.memoize(transdata_reorder)

    def kernel(
        x: Tensor,
        src: str,
        dst: str,
        shape: _Sizes = None,
        groups: int = 1,
        c0: int | None = None,
        group_layout: str = "stacked",
    ) -> Tensor:
        reorder = checked(x.shape, x.itemsize, src, dst, _frozen(shape), groups, c0, group_layout)
        return _run(mode, "transdata", x, reorder)

    return kernel


_is_blocked = lru_cache(CACHE_ENTRIES)(lambda name: parse_format("src", name).blocked)


def _transdata_adjoint(
    stored: Shape,
    itemsize: int,
    src: str,
    dst: str,
    shape: _Sizes = None,
    groups: int = 1,
    c0: int | None = None,
    group_layout: str = "stacked",
) -> Call:
    if not _is_blocked(src):
        return transdata, (dst, src, stored, groups, None, group_layout)
    if not _is_blocked(dst):
        shape = None  # the gradient shows it
    elif shape is None:
        shape = transdata_reorder(stored, itemsize, src, dst, None, groups, c0, group_layout).sizes
    return transdata, (dst, src, shape, groups, stored[-1], group_layout)


def _width_dim(layout: Layout) -> int:
    """The storage dim that ends in W, the last logical axis, which no format blocks or groups."""
    width = len(layout.splits) - 1, BLOCK
    return next(i for i, dim in enumerate(layout.dims) if dim[-1] == width)


def _transdata_batched(
    x: Tensor,
    src: str,
    dst: str,
    shape: _Sizes = None,
    groups: int = 1,
    c0: int | None = None,
    group_layout: str = "stacked",
) -> Tensor:
    batch, options = x.shape[0], (groups, c0, group_layout)
    reorder = transdata_reorder(x.shape[1:], x.itemsize, src, dst, _frozen(shape), *options)
    formats = parse_format("src", src), parse_format("dst", dst)
    if NZ in formats or ND in formats:  # these take any leading dims
        names = (NZ.name if fmt == NZ else ND.name for fmt in formats)
        return transdata(x, *names, (batch, *reorder.sizes), *options)
    # Each cell of W becomes `batch` cells.
    sizes = (*reorder.sizes[:-1], reorder.sizes[-1] * batch)
    if not formats[1].blocked:
        sizes = tuple(sizes[axis] for ((axis, _),) in reorder.dst.dims)
    inner, outer = _width_dim(reorder.src), _width_dim(reorder.dst)
    wide = transdata(x.movedim(0, inner + 1).flatten(inner, inner + 1), src, dst, sizes, *options)
    return wide.unflatten(outer, (reorder.output_shape[outer], batch)).movedim(outer + 1, 0)


transdata: Kernel = register_linear(
    "transdata(Tensor input, str src, str dst, SymInt[]? shape=None, int groups=1, "
    'SymInt? c0=None, str group_layout="stacked") -> Tensor',
    _transdata_kernel,
    adjoint=_transdata_adjoint,
    batched=_transdata_batched,
)


def _scene_kernel(backward: bool, mode: Mode) -> Kernel:
    op, checked = "confusion_transpose" + "_backward" * backward, mode.memoize(scene_reorder)

    def kernel(x: Tensor, scene: str, shape: _Sizes = None) -> Tensor:
        return _run(mode, op, x, checked(x.shape, scene, _frozen(shape), backward))

    return kernel


def _scene_op(backward: bool) -> Kernel:
    return confusion_transpose_backward if backward else confusion_transpose


def _scene_adjoint(backward: bool, stored: Shape, itemsize: int, *args: Any) -> Call:
    return _scene_op(not backward), args


def _scene_batched(backward: bool, x: Tensor, scene: str, shape: _Sizes = None) -> Tensor:
    scene_reorder(x.shape[1:], scene, _frozen(shape), backward)
    if shape is None:
        order = PERMUTATIONS[scene.upper()][x.dim() - 1]
        return x.permute(0, *(dim + 1 for dim in order)).clone(
            memory_format=torch.contiguous_format
        )
    out = _scene_op(backward)(x.flatten(0, 1), scene, (x.shape[0] * shape[0], *shape[1:]))
    return out.unflatten(0, x.shape[:2])


def _register_scenes(head: str, backward: bool) -> Kernel:
    return register_linear(
        f"{head}, str scene, SymInt[]? shape=None) -> Tensor",
        partial(_scene_kernel, backward),
        adjoint=partial(_scene_adjoint, backward),
        batched=partial(_scene_batched, backward),
    )


confusion_transpose = _register_scenes("confusion_transpose(Tensor input", False)
confusion_transpose_backward = _register_scenes("confusion_transpose_backward(Tensor grad", True)
