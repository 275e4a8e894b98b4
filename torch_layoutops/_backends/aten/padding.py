"""A pad: torch's own pads where they have its modes, and otherwise one gather."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._geometry.checks import always
from ..._geometry.modes import CONSTANT, MODES, Mode, PadAxis
from ..._geometry.padding import Padding
from ..._geometry.tasks import Pad
from .blank import as_new, fresh
from .dtypes import ONNX_FLOATS, movable, moved
from .gathers import along, exporting_to_onnx, fused_gather, gathered, within

_STOCK_NAMES = {MODES[name]: name for name in ("constant", "circular", "reflect", "replicate")}


def _stock_has(axis: PadAxis, x: Tensor) -> bool:
    # Stock wraps only once, but ONNX as often as it needs to, so there the example will do.
    holds, sides = bool if exporting_to_onnx() else always, (axis.lead, axis.trail)
    step, skip, _, fills = axis.mode
    if axis.mode not in _STOCK_NAMES:
        return False
    if step < 1 and not (x.dtype in ONNX_FLOATS and all(always(side >= 0) for side in sides)):
        return False
    return fills or step == 0 or all(holds(side <= axis.kept - skip) for side in sides)


def _by_stock(task: Pad, x: Tensor) -> Tensor | None:
    """One of torch's pads for each mode. ONNX has a node for each."""
    axes = task.padding.axes
    # The ONNX exporter that traces gets some circular pads wrong.
    if torch.jit.is_tracing() or movable(x) is not x or not all(_stock_has(a, x) for a in axes):
        return None
    by_mode: dict[Mode, list[int]] = {}
    for back, axis in enumerate(reversed(axes), 1):
        if not always(axis.kept == axis.size):
            x = x.narrow(-back, axis.start, axis.kept)
        if not (always(axis.lead == 0) and always(axis.trail == 0)):
            grown = by_mode.setdefault(axis.mode, [])
            grown += [*[0] * (2 * back - 2 - len(grown)), axis.lead, axis.trail]
    if not by_mode:
        return fresh(x, task.layout)
    filled = by_mode.pop(CONSTANT, None)
    if any(len(sides) > 6 for sides in by_mode.values()):
        return None
    for mode, sides in by_mode.items():
        leading = x.dim() - len(sides) // 2  # stock wants one or two
        planes = x if leading in (1, 2) else x.reshape(-1, *x.shape[leading:])
        out = torch.ops.aten.pad(planes, sides, _STOCK_NAMES[mode])
        x = out if planes is x else out.reshape(*x.shape[:leading], *out.shape[1:])
    return as_new(torch.constant_pad_nd(x, filled, task.value) if filled else x, task.layout)


def as_operand(like: Tensor) -> Callable[[int], Tensor]:
    """The ONNX exporter rejects a tensor modulo a symbolic int, so sizes become tensors."""
    return lambda n: torch.full((), n, dtype=torch.int64, device=like.device)


def _source_indices(
    padding: Padding, x: Tensor, fusing: bool
) -> tuple[list[Tensor], list[Tensor | None]]:
    axes, indices, masks = padding.axes, [], []
    number: Any = (lambda n: n) if fusing else as_operand(x)
    roll: Any = None
    for d, a in enumerate(axes):
        places = along(a.padded, d, len(axes), x) - a.lead
        index, inside = a.sources(places, number), None
        if a.may_grow and (a.mode.fills or a.mode.rolls):
            inside = within(places, a.kept, a.padded + abs(a.lead) if fusing else None)
        indices.append(index if roll is None else (index + roll) % number(a.size))
        masks.append(inside if a.mode.fills else None)
        crosses = a.mode.rolls and inside is not None
        roll = torch.where(inside, 0, axes[d + 1].size // 2) if crosses else None  # type: ignore[arg-type]
    return indices, masks


def gathered_pad(x: Tensor, padding: Padding, fill: Tensor | None) -> Tensor:
    return gathered(x, *_source_indices(padding, x, False), fill)


def pad(task: Pad, x: Tensor) -> Tensor:
    if not task.padding.axes:
        return moved(fresh(movable(x), task.layout), x.dtype)
    if (out := _by_stock(task, x)) is not None:
        return out
    out = gathered_pad(movable(x), task.padding, None if task.fill is None else movable(task.fill))
    return moved(as_new(out, task.layout), x.dtype)


def fused_pad(task: Pad, x: Tensor) -> Tensor | None:
    fill = task.value
    is_wide_float = x.is_floating_point() and x.itemsize >= 4
    if not (is_wide_float or (fill.is_integer() and 0 <= fill < 128)):
        return None  # it would have to be cast as stock casts it
    if task.padding.axes:
        indices = _source_indices(task.padding, x, True)
        x = fused_gather(x, *indices, fill if x.is_floating_point() else int(fill))
    return fresh(x, task.layout)
