"""conv on a DTensor that is sharded along spatial dims. Each rank fetches only its halos.

A rank's share of the result is fixed by DTensor's rule for shards. Its windows reach over some
indices of the padded dim, and the mode says which index of the input each of those reads. All ranks
work out the same lists, so one all-to-all along each sharded dim moves exactly those slices.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.utils.checkpoint import checkpoint

from .._compat import saved_hooks
from .._geometry.checks import Shape, ceil_div
from .._geometry.convs import Conv, require_fit
from .._geometry.modes import MODES, PadAxis
from .._geometry.nests import dense_strides
from .._ops.autocast import autocast
from .local_convs import convolve_locally, require_unchanged, spread

_ZERO = -1  # the source of a cell that reads nothing


class _RankInput(NamedTuple):
    """One rank's input along one dim: a halo, a slice of its own shard, and another halo."""

    before: int
    own: range  # within its shard
    sources: list[int]  # of both halos in turn
    across_pole: list[bool]
    windows: int  # that it keeps. It computes one even if this is 0, to take part in backward


def _shard(size: int, ranks: int, rank: int) -> range:
    share = ceil_div(size, ranks)
    return range(min(rank * share, size), min((rank + 1) * share, size))


@lru_cache(maxsize=64)
def _rank_inputs(axis: PadAxis, span: int, stride: int, ranks: int) -> list[_RankInput]:
    """Work out every rank's input along `axis`, for windows that each cover `span` cells."""
    inputs = []
    for rank in range(ranks):
        windows = _shard((axis.padded - span) // stride + 1, ranks, rank)
        if not windows:
            inputs.append(_RankInput(span, range(0), [_ZERO] * span, [False] * span, 0))
            continue
        shard = _shard(axis.size, ranks, rank)
        begin, end = windows[0] * stride - axis.lead, windows[-1] * stride + span - axis.lead
        low, high = max(begin, shard.start), min(end, shard.stop)
        own = range(low - shard.start, high - shard.start) if low < high else range(0)
        low, high = (low, high) if own else (end, end)
        places = np.r_[begin:low, high:end]
        outside = (places < 0) | (places >= axis.size)
        sources = np.where(outside & axis.mode.fills, _ZERO, axis.sources(places)).tolist()
        crosses = (outside & axis.mode.rolls).tolist()
        inputs.append(_RankInput(low - begin, own, sources, crosses, len(windows)))
    return inputs


class _Exchange(torch.autograd.Function):
    """An all-to-all along the first dim. Its adjoint sends the same slices back."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, sent: list[int], received: list[int], group: Any) -> Tensor:
        ctx.back = received, sent, group
        out = x.new_empty(sum(received), *x.shape[1:])
        dist.all_to_all_single(out, x.contiguous(), received, sent, group)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _Exchange.apply(grad, *ctx.back), None, None, None


def _fetched(x: Tensor, dim: int, size: int, inputs: list[_RankInput], group: Any) -> Tensor:
    """This rank's two halos, end to end along `dim`."""
    ranks, me = len(inputs), dist.get_rank(group)
    mine, shards = inputs[me], [_shard(size, ranks, rank) for rank in range(ranks)]

    def needed(part: _RankInput, shard: range) -> list[int]:
        return sorted({index for index in part.sources if index in shard})

    def taken(rows: Tensor, along: int, indices: Sequence[int]) -> Tensor:
        return rows.index_select(along, torch.tensor(indices, dtype=torch.int64, device=x.device))

    sent, received = [needed(r, shards[me]) for r in inputs], [needed(mine, s) for s in shards]
    rows = taken(x, dim, [index - shards[me].start for each in sent for index in each])
    rows = _Exchange.apply(rows.movedim(dim, 0), [*map(len, sent)], [*map(len, received)], group)
    places = {index: i for i, index in enumerate([_ZERO, *(n for each in received for n in each)])}
    rows = torch.cat([rows.new_zeros(1, *rows.shape[1:]), rows])
    halos = taken(rows, 0, [places[index] for index in mine.sources]).movedim(0, dim)
    if not any(mine.across_pole):
        return halos
    crosses = torch.tensor(mine.across_pole, device=x.device).reshape(
        -1, *[1] * (x.dim() - dim - 1)
    )
    return torch.where(crosses, halos.roll(x.shape[dim + 1] // 2, dim + 1), halos)


def _joined(x: Tensor, dim: int, part: _RankInput, halos: Tensor) -> Tensor:
    before, after = halos.tensor_split([part.before], dim)
    return torch.cat([before, x.narrow(dim, part.own.start, len(part.own)), after], dim)


def _sharded_on(x: DTensor, dims: Sequence[int], batched: bool) -> DTensor:
    """Gather all but the batch, and those of `dims` that just one mesh dim cuts."""
    cuts = [getattr(placement, "dim", None) for placement in x.placements]
    plain = [d for d, p in zip(cuts, x.placements, strict=True) if type(p) is Shard]
    kept = [d for d in dims if plain.count(d) == cuts.count(d) == 1]
    kept += [0] * (batched and plain.count(0) == cuts.count(0))
    placements = [Shard(d) if d in kept else Replicate() for d in cuts]
    return x if tuple(placements) == x.placements else x.redistribute(placements=placements)


def _local(parameter: Any, x: DTensor) -> Any:
    """Return the whole parameter on every rank. Its gradient is summed over the shards of `x`."""
    if parameter is None:
        return None
    whole = [Replicate()] * x.device_mesh.ndim
    if not isinstance(parameter, DTensor):
        parameter = DTensor.from_local(parameter, x.device_mesh, whole)
    summed: list[Placement] = [Partial() if p.is_shard() else p for p in x.placements]
    return parameter.redistribute(placements=whole).to_local(grad_placements=summed)


def _result(local: Tensor, x: DTensor, last_dims: Sequence[int]) -> DTensor:
    """Return a DTensor that is placed and shaped like `x`, but for the sizes of its last dims."""
    shape = torch.Size((*x.shape[: -len(last_dims)], *last_dims))
    return DTensor.from_local(
        local.contiguous(), x.device_mesh, x.placements, shape=shape, stride=dense_strides(shape)
    )


def _conv(x: DTensor, weight: Tensor, bias: Tensor | None, plan: Conv, pads_again: bool) -> DTensor:
    require_fit("conv", x.shape, weight.shape, plan, None)  # every rank raises, before any waits
    first = x.dim() - len(plan.modes)
    # A pole's rows come from the far side of the dim inside it.
    free = [
        first + d
        for d, outer in enumerate(("constant", *plan.modes[:-1]))
        if not MODES[outer].rolls
    ]
    x = _sharded_on(x, free, first == 2)
    local, weight, bias = autocast(x.to_local(), _local(weight, x), _local(bias, x))
    cuts = {p.dim: i for i, p in enumerate(x.placements) if isinstance(p, Shard)}
    sides, size, grown = list(plan.sides), [], local
    inputs: dict[int, _RankInput] = {}
    halos: list[Tensor] = []
    for d, (stride, (before, after), dilation, mode) in enumerate(zip(*plan[:4], strict=True)):
        dim, span = first + d, dilation * (weight.shape[2 + d] - 1) + 1
        n = x.shape[dim]
        size.append((n + before + after - span) // stride + 1)
        if dim in cuts:
            group = x.device_mesh.get_group(cuts[dim])
            axis = PadAxis(n, n + before + after, 0, n, before, MODES[mode])
            everyone = _rank_inputs(axis, span, stride, group.size())
            if halos:  # the corners come by way of the neighbours' halos
                grown = _joined(grown, *list(inputs.items())[-1], halos[-1])
            halos.append(_fetched(grown, dim, n, everyone, group))
            inputs[dim], sides[d] = everyone[dist.get_rank(group)], (0, 0)

    def on_shard(own: Tensor, weight: Tensor, bias: Tensor | None, *halos: Tensor) -> Tensor:
        for (dim, part), each in zip(inputs.items(), halos, strict=True):
            own = _joined(own, dim, part, each)
        return convolve_locally(own, weight, bias, rest, None, pads_again and not halos)

    rest = plan._replace(sides=tuple(sides))
    pads_again = pads_again and not saved_hooks.may_recompute
    if halos and pads_again:  # backward joins them again, and stops short of the conv
        out = checkpoint(on_shard, local, weight, bias, *halos, use_reentrant=False)
    else:
        out = on_shard(local, weight, bias, *halos)
    for dim, part in inputs.items():
        out = out if part.windows else out.narrow(dim, 0, 0)
    saves_input = pads_again or not (halos or rest.split()[0])
    return _result(require_unchanged(x, out) if saves_input else out, x, [weight.shape[0], *size])


def _conv_transpose(
    x: DTensor, weight: Tensor, bias: Tensor | None, plan: Conv, extra: Shape
) -> DTensor:
    require_fit("conv_transpose", x.shape, weight.shape, plan, extra)
    x = _sharded_on(x, (), x.dim() == weight.dim())
    out = spread(x.to_local(), _local(weight, x), _local(bias, x), plan, extra)
    return _result(require_unchanged(x, out), x, out.shape[-len(plan.modes) - 1 :])


def _on_whole_images(run: Callable[[Tensor], Any], x: DTensor, rank: int) -> Any:
    """`run` changes the last `rank` dims. They are gathered for it, and then sharded as before."""
    whole = _sharded_on(x, (), x.dim() > rank + 1)
    placements = [p if type(p) is Shard else Replicate() for p in x.placements]

    def sharded(local: Tensor) -> DTensor:
        return _result(local, whole, local.shape[-rank:]).redistribute(placements=placements)

    out = run(whole.to_local())
    return sharded(out) if isinstance(out, Tensor) else tuple(map(sharded, out))


conv, conv_transpose, on_whole_images = map(
    torch.compiler.disable, (_conv, _conv_transpose, _on_whole_images)
)
