"""A pad as one gather, and its gradient as a short sum of masked ones."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import add
from typing import NamedTuple

import torch
from torch import Tensor

from ..._geometry.checks import always
from ..._geometry.padding import MIRRORS, PadAxis, Padding
from .dtypes import fresh
from .gathers import MOST_TERMS, along, gathered, within


def _is_narrow(a: PadAxis) -> bool:
    """Whether no side has a cell twice, unless it replicates."""
    most = a.kept - int(a.mode == "reflect")
    return always(a.lead <= most) and always(a.trail <= most)


def _source(a: PadAxis, place: Tensor) -> Tensor:
    if a.mode == "constant" or (always(a.lead <= 0) and always(a.trail <= 0)):
        return a.start + place
    if a.mode == "replicate":
        return place.clamp(0, a.size - 1)
    if a.mode == "reflect" and _is_narrow(a):
        return a.size - 1 - (a.size - 1 - place.abs()).abs()
    residue = (place + a.period if _is_narrow(a) else place) % a.period
    return residue.minimum(a.mirror - residue) if a.mode in MIRRORS else a.start + residue


def _inside(a: PadAxis, place: Tensor) -> Tensor | None:
    return (
        None
        if always(a.lead <= 0) and always(a.trail <= 0)
        else within(place, a.kept, a.padded + abs(a.lead))
    )


def pad(x: Tensor, padding: Padding, fill: float, layout: torch.memory_format) -> Tensor:
    axes = padding.axes
    places = [along(a.padded, d, len(axes), x) - a.lead for d, a in enumerate(axes)]
    indices, masks = [*map(_source, axes, places)], [*map(_inside, axes, places)]
    for d, (a, inside) in enumerate(zip(axes, masks, strict=True)):
        if a.mode == "pole" and inside is not None:
            size = axes[d + 1].size
            indices[d + 1] = (indices[d + 1] + torch.where(inside, 0, size // 2)) % size
    filled = [mask for a, mask in zip(axes, masks, strict=True) if a.mode == "constant"]
    return fresh(gathered(x, indices, filled, fill) if axes else x, layout)


class _Copy(NamedTuple):
    """One term of each cell along an axis."""

    place: Tensor
    exists: Tensor | None
    rolls: bool = False


def _copies(a: PadAxis, cell: Tensor) -> list[_Copy]:
    """In ascending order, for a narrow axis that is not cropped."""
    own, last = cell + a.lead, a.size - 1
    if a.mode == "constant":
        return [_Copy(own, None)]
    if a.mode == "replicate":
        heads = [_Copy(cell + i, cell == 0) for i in range(a.lead)]
        tails = [_Copy(own + 1 + i, cell == last) for i in range(a.trail)]
        return [*heads, _Copy(own, None), *tails]
    if a.mode == "circular":
        head = _Copy(own - a.size, own >= a.size)
        tail = _Copy(own + a.size, cell < a.trail)
    else:
        edge, rolls = int(a.mode == "reflect"), a.mode == "pole"
        head = _Copy(a.lead - 1 + edge - cell, (cell >= edge) & (cell < a.lead + edge), rolls)
        reached = (cell <= last - edge) & (cell > last - edge - a.trail)
        tail = _Copy(a.lead + a.mirror - cell, reached, rolls)
    return [
        *[head] * (not always(a.lead == 0)),
        _Copy(own, None),
        *[tail] * (not always(a.trail == 0)),
    ]


def _term_count(a: PadAxis) -> int | None:
    if not (always(a.kept == a.size) and always(a.lead >= 0) and always(a.trail >= 0)):
        return None
    if a.mode == "replicate":
        return a.lead + 1 + a.trail if type(a.lead) is type(a.trail) is int else None
    return 1 if a.mode == "constant" else 3 if _is_narrow(a) else None


def pad_backward(grad: Tensor, padding: Padding, layout: torch.memory_format) -> Tensor | None:
    axes, counts = padding.axes, [*map(_term_count, padding.axes)]
    if not axes or None in counts or prod(filter(None, counts)) > MOST_TERMS:
        return None
    wide = grad.float() if grad.itemsize < 4 else grad

    def total(dims: Sequence[int], chosen: dict[int, _Copy]) -> Tensor:
        """Over these dims, of which the first is summed last."""
        if not dims:
            terms = [chosen[d] for d in range(len(axes))]
            return gathered(wide, [x.place for x in terms], [x.exists for x in terms], -0.0)
        d, *rest = dims
        cell = along(axes[d].size, d, len(axes), grad)
        if d - 1 in chosen and chosen[d - 1].rolls:
            cell = (cell + axes[d].size // 2) % axes[d].size
        return reduce(add, [total(rest, chosen | {d: copy}) for copy in _copies(axes[d], cell)])

    order = sorted(range(len(axes)), key=lambda d: axes[d].mode == "pole")
    return fresh(total(order[::-1], {}).to(grad.dtype), layout)
