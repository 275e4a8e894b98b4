"""DTensor rules for the ops. Importing this module registers them.

A DTensor stays sharded on the dims that an op passes through, and each rank runs the op on its own
shard. Any other placement is replicated first. Gradients are ops too, and follow the same rules.

These are dispatch rules, not `register_sharding` strategies: a strategy cannot give each rank its
own `shape` argument, and its cache does not tell calls apart by their list arguments.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard

from ._api import stock_calls
from ._compat.names import trailing_defaults
from ._geometry.formats import parse_format, transdata_reorder
from ._geometry.layouts import BLOCK, GROUP, Digit, Reorder
from ._geometry.scenes import scene_reorder
from ._interop.drop_in import overrides
from ._ops import pixels as pixel_ops
from ._ops.registration import frozen

__all__: list[str] = []

_Arguments = dict[str, Any]


class _Passage(NamedTuple):
    """How an input dim reaches the output without mixing its indices."""

    output_dim: int
    # Set where the two dims differ in size: their shards line up only if this many split evenly.
    channels: int | None = None
    shape_entry: int | None = None  # where the `shape` argument repeats the dim's size


_Rule = Callable[[Tensor, Tensor, _Arguments], dict[int, _Passage]]


def _window_passages(image: Tensor, columns: Tensor, named: _Arguments) -> dict[int, _Passage]:
    """From the image's dims to the columns'."""
    channel = columns.dim() - 2
    rows = _Passage(channel + (named["layout"] == "nlc"), channels=image.shape[channel])
    return {0: _Passage(0), 1: rows} if channel else {0: rows}


def _fold_passages(columns: Tensor, image: Tensor, named: _Arguments) -> dict[int, _Passage]:
    passages = _window_passages(image, columns, named)
    return {way.output_dim: way._replace(output_dim=dim) for dim, way in passages.items()}


def _pad_passages(x: Tensor, out: Tensor, named: _Arguments) -> dict[int, _Passage]:
    padded = {x.dim() - 1 - i // 2 for i, cells in enumerate(named["pad"]) if cells != 0}
    poles = [x.dim() - 1 - i for i, mode in enumerate(named.get("mode", ())) if mode == "pole"]
    padded |= {dim + 1 for dim in poles}  # it rolls
    return {dim: _Passage(dim) for dim in range(x.dim()) if dim not in padded}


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


def _transdata_passages(x: Tensor, out: Tensor, named: _Arguments) -> dict[int, _Passage]:
    reorder = transdata_reorder(x.shape, x.itemsize, *named.values())
    blocked = parse_format("dst", named["dst"]).blocked
    return {
        dim: _Passage(output_dim, shape_entry=axis if blocked else output_dim)
        for dim, output_dim, (axis, _) in _shared_digits(reorder)
    }


def _scene_passages(
    backward: bool, x: Tensor, out: Tensor, named: _Arguments
) -> dict[int, _Passage]:
    reorder = scene_reorder(x.shape, named["scene"], named["shape"], backward)
    # Of shape = (B, N, S, P), only the batch and the heads are ever stored whole on both sides.
    return {
        dim: _Passage(output_dim, shape_entry=1 if level == GROUP else 0)
        for dim, output_dim, (_, level) in _shared_digits(reorder)
    }


def _pixel_passages(images: Tensor, out: Tensor, named: _Arguments) -> dict[int, _Passage]:
    batched = pixel_ops.from_pixels.check(images, *frozen(tuple(named.values()))).args[0].batched
    return {0: _Passage(named["dst"].upper().index("N"))} if batched else {}


def _kept_dims(x: DTensor, passages: dict[int, _Passage]) -> dict[int, _Passage]:
    """The sharded dims that can stay so."""
    kept = {}
    for dim, passage in passages.items():
        # Shard's relatives, such as the strided one, also have a dim but order the cells otherwise.
        cuts = {i: p for i, p in enumerate(x.placements) if getattr(p, "dim", None) == dim}
        if cuts and all(type(p) is Shard for p in cuts.values()):
            shards = prod(x.device_mesh.size(i) for i in cuts)
            if passage.channels is None or passage.channels % shards == 0:
                kept[dim] = passage
    return kept


def _placements(x: DTensor, dims: dict[int, int]) -> list[Placement]:
    return [
        Shard(dims[p.dim]) if isinstance(p, Shard) and p.dim in dims else Replicate()
        for p in x.placements
    ]


def _run_on_shards(
    rule: _Rule, cls: type, op: Any, types: Any, args: Sequence[Any], kwargs: _Arguments
) -> DTensor:
    x, *given = args
    named = trailing_defaults(op)
    named = {**named, **dict(zip(named, given, strict=False)), **kwargs}
    # Checking the whole call first makes every rank raise alike, before any of them communicates.
    whole = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
    out = op(whole, *given, **kwargs)

    kept = _kept_dims(x, rule(whole, out, named))
    placements = _placements(x, {dim: dim for dim in kept})
    if tuple(placements) != x.placements:
        x = x.detach().redistribute(placements=placements)  # autograd has already seen this op
    local = x.to_local()
    if named.get("shape") is not None:
        sizes = {passage.shape_entry: local.shape[dim] for dim, passage in kept.items()}
        named["shape"] = [sizes.get(entry, size) for entry, size in enumerate(named["shape"])]
    if named.get("memory_format") == torch.preserve_format:  # a thin shard may not show it
        channels_last = torch.channels_last if out.dim() == 4 else torch.channels_last_3d
        named["memory_format"] = None if out.is_contiguous() else channels_last
    return DTensor.from_local(
        op(local, *named.values()),
        x.device_mesh,
        _placements(x, {dim: passage.output_dim for dim, passage in kept.items()}),
        shape=out.shape,
        stride=out.stride(),
    )


_RULES: dict[str, _Rule] = {
    "col2im": _fold_passages,
    "im2col": _window_passages,
    "pad": _pad_passages,
    "pad_backward": _pad_passages,
    "circular_pad": _pad_passages,
    "circular_pad_backward": _pad_passages,
    "from_pixels": _pixel_passages,
    "transdata": _transdata_passages,
    "confusion_transpose": partial(_scene_passages, False),
    "confusion_transpose_backward": partial(_scene_passages, True),
}
for _name, _rule in _RULES.items():
    torch.library.register_torch_dispatch(
        f"layoutops::{_name}", DTensor, partial(_run_on_shards, _rule)
    )


# In inference mode, stock's ops reach DTensor with none of the drop-ins' overrides on the way.
def _stock_fold(ours: Any, cls: type, op: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """DTensor has no rule of its own for these, so there is nothing to fall back on."""
    return ours(*args)


def _stock_pad(cls: type, op: Any, types: Any, args: Any, kwargs: Any) -> Any:
    out = overrides.take(op, *args) if op in overrides.TAKERS else None
    return op.decompose(*args) if out is None else out


stock_calls.SHARDED_TYPES.append(DTensor)
for _name in ("col2im", "im2col"):
    _ours = partial(_stock_fold, getattr(torch.ops.layoutops, _name))
    torch.library.register_torch_dispatch(f"aten::{_name}", DTensor, _ours)
for _name in ("pad", "_pad_circular"):
    torch.library.register_torch_dispatch(f"aten::{_name}", DTensor, _stock_pad)
