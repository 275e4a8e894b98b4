"""The ops on DTensors.

A DTensor stays sharded on the dims that an op passes through, and each rank runs the op on its own
shard. Any other placement is replicated first. Gradients are ops too, and follow the same rules.

These are dispatch rules, not `register_sharding` strategies: a strategy cannot give each rank its
own `shape` argument, and its cache does not tell calls apart by their list arguments.
"""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard

from .._api import stock_calls
from .._backends.aten.blank import meta_twin
from .._compat.dispatch import STOCK_CIRCULAR_PAD
from .._ops.launches import Op
from .._ops.registration import OPS
from .._ops.spec import Passage
from .drop_in import overrides


def _stays_sharded(x: DTensor, passage: Passage) -> bool:
    # Shard's relatives, such as the strided one, also have a dim but order the cells otherwise.
    cuts = {i: p for i, p in enumerate(x.placements) if getattr(p, "dim", None) == passage.dims[0]}
    if not cuts or any(type(p) is not Shard for p in cuts.values()):
        return False
    return passage.channels is None or passage.channels % prod(map(x.device_mesh.size, cuts)) == 0


def _run_on_shards(op: Op, cls: type, called: Any, types: Any, given: Any, named: Any) -> DTensor:
    """The first tensor's shards decide, and any others follow it."""
    tensors, args = op.split(op.bound(given, named))
    if not all(isinstance(each, DTensor) for each in tensors):
        raise RuntimeError(f"{op.name}: expected its tensors to be all DTensors, or none")
    # Checking the whole call first makes every rank raise alike, before any of them communicates.
    x, wholes = tensors[0], [*map(meta_twin, tensors)]
    out, task = called(*wholes, *args), op.task(*wholes, *args)
    kept = [each for each in op.spec.passages(task, *args) if _stays_sharded(x, each)]

    def placements(dims: Sequence[int | None]) -> tuple[Placement, ...]:
        """For a tensor that has these dims in the passages that are kept."""
        own = {passage.dims[0]: dim for passage, dim in zip(kept, dims, strict=True)}
        sharded = [own.get(p.dim) if isinstance(p, Shard) else None for p in x.placements]
        return tuple([Replicate() if dim is None else Shard(dim) for dim in sharded])

    shards = []
    for place, each in enumerate(tensors):
        dims = [passage.dims[place] for passage in kept]
        # A dim that is broadcast goes whole to every rank.
        wanted = placements(
            [
                None if each.shape[d] == 1 < out.shape[p.result_dim] and place else d
                for d, p in zip(dims, kept, strict=True)
            ]
        )
        if wanted != each.placements:
            each = each.detach().redistribute(placements=wanted)  # autograd has seen this op
        shards.append(each.to_local())
    local = dict(zip(op.names[op.tensor_count :], args, strict=True))
    if local.get("shape") is not None:
        sizes = {passage.shape_entry: shards[0].shape[passage.dims[0]] for passage in kept}
        local["shape"] = [sizes.get(entry, size) for entry, size in enumerate(local["shape"])]
    if local.get("memory_format") == torch.preserve_format:  # a thin shard may not show it
        local["memory_format"] = task.layout
    return DTensor.from_local(
        called(*shards, *local.values()),
        x.device_mesh,
        placements([passage.result_dim for passage in kept]),
        shape=out.shape,
        stride=out.stride(),
    )


for _op in OPS:
    torch.library.register_torch_dispatch(_op.overload, DTensor, partial(_run_on_shards, _op))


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
for _pad in (torch.ops.aten.pad.default, STOCK_CIRCULAR_PAD):
    torch.library.register_torch_dispatch(_pad, DTensor, _stock_pad)
