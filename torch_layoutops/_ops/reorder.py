"""transdata, which is its own adjoint, format_cast, and confusion_transpose with its adjoint."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._geometry.checks import Shape, known_empty
from .._geometry.formats import ND, NZ, parse_format, parse_pair, transdata_reorder
from .._geometry.layouts import BLOCK, Layout, Reorder, plain
from .._geometry.scenes import PERMUTATIONS, scene_reorder
from .._geometry.tags import default_id, name_of, require_tag
from .._geometry.tasks import Task
from .launches import Args, Call, Op
from .registration import register_linear

_Sizes = Shape | None


def _task(reorder: Reorder) -> Task:
    return Task("reorder", (reorder,), not known_empty(reorder.sizes), False, reorder.output_shape)


def _check_transdata(
    x: Tensor,
    src: str,
    dst: str,
    shape: _Sizes = None,
    groups: int = 1,
    c0: int | None = None,
    group_layout: str = "stacked",
) -> Task:
    return _task(transdata_reorder(x.shape, x.itemsize, src, dst, shape, groups, c0, group_layout))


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
    if not parse_format("src", src).blocked:
        return transdata, (dst, src, tuple(stored), groups, None, group_layout)
    if not parse_format("dst", dst).blocked:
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
    reorder = transdata_reorder(x.shape[1:], x.itemsize, src, dst, shape, *options)
    formats = parse_pair(src, dst)
    if not all(fmt.axes for fmt in formats):  # these take any leading dims
        names = (fmt.name if fmt.matrix else ND.name for fmt in formats)
        return transdata(x, *names, (batch, *reorder.sizes), *options)
    # Each cell of W becomes `batch` cells.
    sizes = (*reorder.sizes[:-1], reorder.sizes[-1] * batch)
    if not formats[1].blocked:
        sizes = tuple(sizes[axis] for ((axis, _),) in reorder.dst.dims)
    inner, outer = _width_dim(reorder.src), _width_dim(reorder.dst)
    wide = transdata(x.movedim(0, inner + 1).flatten(inner, inner + 1), src, dst, sizes, *options)
    return wide.unflatten(outer, (reorder.output_shape[outer], batch)).movedim(outer + 1, 0)


transdata: Op = register_linear(
    "transdata(Tensor input, str src, str dst, SymInt[]? shape=None, int groups=1, "
    'SymInt? c0=None, str group_layout="stacked") -> Tensor',
    _check_transdata,
    adjoint=_transdata_adjoint,
    batched=_transdata_batched,
)


def _check_cast(x: Tensor, format: int) -> Task:
    """To all but the Ascend back end, which tags the result, it is a copy."""
    if x.device.type not in ("npu", "meta"):
        raise RuntimeError(
            f"format_cast: expected a tensor on an NPU, but got one on {x.device}. transdata packs "
            "on any device, and npu.from_packed tags its result."
        )
    if x.itemsize > 4:
        raise RuntimeError(f"format_cast: expected items of at most 4 bytes, but got {x.dtype}")
    shape = tuple(x.shape)
    require_tag("format_cast", format, shape)
    layout = plain(shape, tuple(range(x.dim())))
    return _task(Reorder(shape, layout, layout, 1, shape))._replace(format_id=format)


def _cast_adjoint(shape: Shape, itemsize: int, format: int) -> tuple[Any, Args]:
    """The values do not change, so the gradient passes as it is."""
    return (lambda grad: grad), ()


def _cast_batched(x: Tensor, format: int) -> Tensor:
    """A tag describes the whole storage, and only FRACTAL_NZ's takes one more dim in front."""
    require_tag("format_cast", format, x.shape[1:])
    keeps = name_of(format) == NZ.name and x.dim() > 2
    return format_cast(x, format if keeps else default_id(x.dim()))


format_cast: Op = register_linear(
    "format_cast(Tensor input, int format) -> Tensor",
    _check_cast,
    adjoint=_cast_adjoint,
    batched=_cast_batched,
)


def _check_scene(backward: bool, x: Tensor, scene: str, shape: _Sizes = None) -> Task:
    return _task(scene_reorder(x.shape, scene, shape, backward))


def _scene_op(backward: bool) -> Op:
    return confusion_transpose_backward if backward else confusion_transpose


def _scene_adjoint(backward: bool, stored: Shape, itemsize: int, *args: Any) -> Call:
    return _scene_op(not backward), args


def _scene_batched(backward: bool, x: Tensor, scene: str, shape: _Sizes = None) -> Tensor:
    scene_reorder(x.shape[1:], scene, shape, backward)
    if shape is None:
        order = PERMUTATIONS[scene.upper()][x.dim() - 1]
        return x.permute(0, *(dim + 1 for dim in order)).clone(
            memory_format=torch.contiguous_format
        )
    out = _scene_op(backward)(x.flatten(0, 1), scene, (x.shape[0] * shape[0], *shape[1:]))
    return out.unflatten(0, x.shape[:2])


def _register_scenes(head: str, backward: bool) -> Op:
    return register_linear(
        f"{head}, str scene, SymInt[]? shape=None) -> Tensor",
        partial(_check_scene, backward),
        adjoint=partial(_scene_adjoint, backward),
        batched=partial(_scene_batched, backward),
    )


confusion_transpose = _register_scenes("confusion_transpose(Tensor input", False)
confusion_transpose_backward = _register_scenes("confusion_transpose_backward(Tensor grad", True)
