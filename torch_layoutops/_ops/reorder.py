"""The ops that reorder cells: transdata, format_cast, confusion_transpose and permute."""

from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from .._backends.aten.layouts import move
from .._geometry.checks import Shape, known_empty
from .._geometry.formats import ND, NZ, parse_format, parse_pair, transdata_reorder
from .._geometry.layouts import BLOCK, GROUP, Digit, Layout, Reorder, permutation
from .._geometry.scenes import PERMUTATIONS, scene_reorder
from .._geometry.tags import default_id, name_of, require_tag
from .._geometry.tasks import Move
from .launches import Op
from .registration import register
from .spec import Example, OpSpec, Outline, Passage

_Sizes = Shape | None


def _task(reorder: Reorder, format_id: int | None = None) -> Move:
    return Move(
        reorder, format_id, shape=reorder.output_shape, reads=not known_empty(reorder.sizes)
    )


def _shared_digits(reorder: Reorder) -> list[tuple[int, int, Digit]]:
    """(input dim, output dim, digit) for each whole axis or set of heads that both store alone."""
    src, dst = reorder.src, reorder.dst
    shared = []
    for dim, digits in enumerate(src.dims):
        if len(digits) == 1 and digits in dst.dims:
            axis, level = digits[0]
            splits = src.splits[axis], dst.splits[axis]
            if level == GROUP or (level == BLOCK and all(s.groups == s.lanes == 1 for s in splits)):
                shared.append((dim, dst.dims.index(digits), digits[0]))
    return shared


def _transdata_passages(task: Move, src: str, dst: str, *args: Any) -> list[Passage]:
    blocked = parse_format("dst", dst).blocked
    return [
        Passage((dim,), result_dim, shape_entry=axis if blocked else result_dim)
        for dim, result_dim, (axis, _) in _shared_digits(task.reorder)
    ]


def _transdata_gradient(
    grad: Tensor,
    x: Outline,
    src: str,
    dst: str,
    shape: _Sizes,
    groups: int,
    c0: int | None,
    layout: str,
) -> Tensor:
    if not parse_format("src", src).blocked:
        return transdata(grad, dst, src, tuple(x.shape), groups, None, layout)
    if not parse_format("dst", dst).blocked:
        shape = None  # the gradient shows it
    elif shape is None:
        shape = transdata_reorder(*x, src, dst, None, groups, c0, layout).sizes
    return transdata(grad, dst, src, shape, groups, x.shape[-1], layout)


def _width_dim(layout: Layout) -> int:
    """The storage dim that ends in W, the last logical axis, which no format blocks or groups."""
    width = len(layout.splits) - 1, BLOCK
    return next(i for i, dim in enumerate(layout.dims) if dim[-1] == width)


def _transdata_batched(x: Tensor, src: str, dst: str, shape: _Sizes, *options: Any) -> Tensor:
    batch = x.shape[0]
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


def _stock_nc1hwc0(x: Tensor) -> Tensor:
    blocks = F.pad(x, (0, 0, 0, 0, 0, -x.shape[1] % 8)).unflatten(1, (-1, 8))
    return blocks.permute(0, 1, 3, 4, 2).contiguous()


transdata: Op = register(
    OpSpec(
        schema="transdata(Tensor input, str src, str dst, SymInt[]? shape=None, int groups=1, "
        'SymInt? c0=None, str group_layout="stacked") -> Tensor',
        check=lambda x, *args: _task(transdata_reorder(x.shape, x.itemsize, *args)),
        in_aten=move,
        gradients=[_transdata_gradient],
        batched=_transdata_batched,
        passages=_transdata_passages,
        example=Example(
            "transdata", [(4, 60, 56, 56)], ("NCHW", "NC1HWC0", None, 1, 8), _stock_nc1hwc0
        ),
    )
)


def _check_cast(x: Tensor, format: int) -> Move:
    """Check format_cast. The Ascend back end tags its result, and to all others it is a copy."""
    if x.device.type not in ("npu", "meta"):
        raise RuntimeError(
            f"format_cast: expected a tensor on an NPU, but got one on {x.device}. transdata packs "
            "on any device, and npu.from_packed tags its result."
        )
    if x.itemsize > 4:
        raise RuntimeError(f"format_cast: expected items of at most 4 bytes, but got {x.dtype}")
    shape = tuple(x.shape)
    require_tag("format_cast", format, shape)
    return _task(permutation(shape, tuple(range(x.dim()))), format)


def _cast_batched(x: Tensor, format: int) -> Tensor:
    """A tag describes the whole storage, and only FRACTAL_NZ's takes one more dim in front."""
    require_tag("format_cast", format, x.shape[1:])
    keeps = name_of(format) == NZ.name and x.dim() > 2
    return format_cast(x, format if keeps else default_id(x.dim()))


format_cast: Op = register(
    OpSpec(
        schema="format_cast(Tensor input, int format) -> Tensor",
        check=_check_cast,
        in_aten=move,
        gradients=[lambda grad, x, format: grad],  # the values do not change
        batched=_cast_batched,
    )
)


def _scene_op(backward: bool) -> Op:
    return confusion_transpose_backward if backward else confusion_transpose


def _scene_passages(task: Move, *args: Any) -> list[Passage]:
    """Of shape = (B, N, S, P), only the batch and the heads are ever stored whole on both sides."""
    return [
        Passage((dim,), result_dim, shape_entry=int(level == GROUP))
        for dim, result_dim, (_, level) in _shared_digits(task.reorder)
    ]


def _scene_batched(backward: bool, x: Tensor, scene: str, shape: _Sizes) -> Tensor:
    scene_reorder(x.shape[1:], scene, shape, backward)
    if shape is None:
        return permute.spec.batched(x, PERMUTATIONS[scene.upper()][x.dim() - 1])
    out = _scene_op(backward)(x.flatten(0, 1), scene, (x.shape[0] * shape[0], *shape[1:]))
    return out.unflatten(0, x.shape[:2])


def _register_scenes(head: str, backward: bool, example: Example | None = None) -> Op:
    return register(
        OpSpec(
            schema=f"{head}, str scene, SymInt[]? shape=None) -> Tensor",
            check=lambda x, scene, shape: _task(scene_reorder(x.shape, scene, shape, backward)),
            in_aten=move,
            gradients=[lambda grad, x, *args: _scene_op(not backward)(grad, *args)],
            batched=partial(_scene_batched, backward),
            passages=_scene_passages,
            example=example,
        )
    )


_MERGED_HEADS = Example(
    "confusion_transpose",
    [(4, 12, 4, 16, 16, 16)],
    ("NZ2ND_0213", (4, 12, 256, 64)),
    lambda x: x.permute(0, 3, 4, 1, 2, 5).contiguous().flatten(4, 5).flatten(1, 2),
)
confusion_transpose = _register_scenes("confusion_transpose(Tensor input", False, _MERGED_HEADS)
confusion_transpose_backward = _register_scenes("confusion_transpose_backward(Tensor grad", True)


def _check_permute(x: Tensor, dims: Shape) -> Move:
    if sorted(dims) != [*range(x.dim())]:
        raise RuntimeError(
            f"permute: expected dims to name each of input's {x.dim()} dims once, but got {dims}"
        )
    return _task(permutation(tuple(x.shape), dims))


# `x.permute(dims).contiguous()`, for the drop-ins.
permute: Op = register(
    OpSpec(
        schema="permute(Tensor input, int[] dims) -> Tensor",
        check=_check_permute,
        in_aten=move,
        gradients=[lambda grad, x, dims: permute(grad, tuple(map(dims.index, sorted(dims))))],
        batched=lambda x, dims: permute(x, (0, *[dim + 1 for dim in dims])),
    )
)
