"""What stock's pads, pools, upsampling and folds compute once they have boundary modes.

Each function takes the module, one mode for each spatial dim (outermost first), and the input. The
result has the shape that the module gave before. A constant dim is left to the module itself.
"""

from collections.abc import Sequence
from math import gcd, prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._api import arguments
from ..._api.functions import fold, pad, unfold
from ..._geometry.checks import ceil_div, is_fixed
from ..._geometry.modes import Modes

# Upsample's modes that read beyond the edge: their rank, and by how many cells at most.
INTERPOLATIONS = {"linear": (1, 1), "bilinear": (2, 1), "bicubic": (2, 2), "trilinear": (3, 1)}
_MOST_HALO = 1000  # cells that an odd scale may need before its grid repeats


def _grown(x: Tensor, pairs: Sequence[tuple[int, int]], modes: Modes, value: Any = None) -> Tensor:
    sides = [side for pair in pairs[::-1] for side in pair]
    value = value if "constant" in modes else None
    return pad(x, sides, modes[::-1], value, memory_format=torch.preserve_format)


def padded(x: Tensor, sides: Sequence[int], modes: Modes, own_mode: str, value: Any) -> Tensor:
    """`F.pad`, with these modes on the last dims, and its own on any before them.

    It crops last, so that cutting a cell from one side and adding one to the other is a roll.
    """
    pairs = [(sides[i], sides[i + 1]) for i in range(0, len(sides), 2)]
    pairs = [(0, 0)] * (len(modes) - len(pairs)) + pairs[::-1]
    every = (own_mode,) * (len(pairs) - len(modes)) + modes
    x = _grown(x, [(max(a, 0), max(b, 0)) for a, b in pairs], every, value)
    crops = [(min(a, 0), min(b, 0)) for a, b in pairs]
    return _grown(x, crops, ("constant",) * len(crops)) if any(a or b for a, b in crops) else x


def pad_layer(own_mode: str, module: Any, modes: Modes, input: Tensor) -> Tensor:
    return padded(input, module.padding, modes, own_mode, getattr(module, "value", None))


class _Pooling:
    """A pool's windows, as a pad of ours and the padding that is left to the pool."""

    def __init__(self, module: Any, modes: Modes) -> None:
        def each(name: str, value: Any) -> list[int]:
            return arguments.per_dim(type(module).__name__, name, value, len(modes))

        self.modes, self.rounds_up = modes, module.ceil_mode
        self.kernel = each("kernel_size", module.kernel_size)
        self.stride = each("stride", module.stride or module.kernel_size)
        self.dilation = each("dilation", getattr(module, "dilation", 1))
        self.padding = each("padding", module.padding)
        self.own = [p if m == "constant" else 0 for p, m in zip(self.padding, modes, strict=True)]

    def grown(self, x: Tensor) -> Tensor:
        """Pad the dims that have a mode, so that no window of theirs overhangs."""
        pairs = []
        for i, (side, step) in enumerate(zip(self.padding, self.stride, strict=True)):
            after, span = side, self.dilation[i] * (self.kernel[i] - 1) + 1
            if self.rounds_up:  # up to the end of the last window that starts inside the input
                after = min(side + step - 1, span - 1)
                after -= (side + x.shape[i - len(self.modes)] + after - span) % step
                after = (after + abs(after)) // 2  # at least 0, with no guard on a symbolic size
            pairs.append((0, 0) if self.modes[i] == "constant" else (side, after))
        return _grown(x, pairs, self.modes)


def max_pool(module: Any, modes: Modes, input: Tensor) -> Any:
    pooling, rank = _Pooling(module, modes), len(modes)
    window = pooling.kernel, pooling.stride, pooling.own, pooling.dilation
    pool = getattr(F, f"max_pool{rank}d")
    options = {"ceil_mode": module.ceil_mode, "return_indices": module.return_indices}
    out = pool(pooling.grown(input), *window, **options)
    if not module.return_indices:
        return out
    size = input.shape[-rank:]
    cells = torch.arange(prod(size), device=input.device).view(size)
    return out[0], pooling.grown(cells).flatten()[out[1]]


def avg_pool(module: Any, modes: Modes, input: Tensor) -> Tensor:
    pooling = _Pooling(module, modes)
    options = [module.ceil_mode, module.count_include_pad]
    options += [module.divisor_override] if len(modes) > 1 else []
    pool = getattr(F, f"avg_pool{len(modes)}d")
    return pool(pooling.grown(input), pooling.kernel, pooling.stride, pooling.own, *options)


def require_half_pixels(module: Any, modes: Modes) -> None:
    if module.align_corners and "circular" in modes:
        raise RuntimeError(
            f"convert: {type(module).__name__} with align_corners=True stretches the grid to its "
            "edges, so it cannot wrap with no seam. Set align_corners to False first."
        )


def _as_ratio(scale: float) -> tuple[int, int]:
    """Return the numerator and the denominator of the scale, in lowest terms."""
    for cells in range(1, _MOST_HALO + 1):
        if abs(round(cells * scale) - cells * scale) < 1e-9:
            return round(cells * scale), cells
    raise RuntimeError(
        f"Upsample: expected a scale_factor that is a ratio of small whole numbers, for its "
        f"boundary modes, but got {scale}"
    )


def _scaled(n: Any, scale: float) -> Any:
    """Scale a size, rounding as stock does. Under torch.jit.trace a size is a tensor."""
    return (n.double() * scale).long() if isinstance(n, Tensor) else torch.sym_int(n * scale)


def upsample(module: Any, modes: Modes, input: Tensor) -> Tensor:
    """Pad by a halo that scales to whole cells, so that the grid stays in place, then crop."""
    require_half_pixels(module, modes)
    if module.align_corners:  # then it reads nothing beyond the edge
        return type(module).forward(module, input)
    rank, reach = INTERPOLATIONS[module.mode]
    modes = modes * (rank // len(modes))  # its mode may have been "nearest" when it got them
    size, scales = input.shape[-rank:], module.scale_factor
    if scales is None:
        wanted = arguments.per_dim("Upsample", "size", module.size, rank)
    else:
        scales = scales if isinstance(scales, (tuple, list)) else (scales,) * rank
        wanted = [_scaled(n, scale) for n, scale in zip(size, scales, strict=True)]
        scales = None if module.recompute_scale_factor else scales
    halos, filler, crops = [(0, 0)] * rank, [(0, 0)] * rank, [0] * rank
    for i in [i for i, mode in enumerate(modes) if mode != "constant"]:
        if scales is not None:
            made, read = _as_ratio(scales[i])
        elif not torch.jit.is_tracing() and is_fixed(size[i]) and is_fixed(wanted[i]):
            made, read = (n // gcd(wanted[i], size[i]) for n in (wanted[i], size[i]))
        else:  # the whole image scales to whole cells at any size
            made, read = wanted[i], size[i]
        periods = ceil_div(reach, read)
        halos[i], filler[i] = (reach, reach), (periods * read - reach,) * 2
        crops[i] = periods * made
    grown = _grown(input, halos, modes)
    if not all(type(n) is int and n == 0 for n, _ in filler):
        grown = _grown(grown, filler, ("constant",) * rank)  # unread, and too wide for a pole
    whole = None if scales else [n + 2 * crop for n, crop in zip(wanted, crops, strict=True)]
    out = F.interpolate(grown, whole, scales, module.mode, False)
    for i, (crop, n) in enumerate(zip(crops, wanted, strict=True)):
        out = out.narrow(i - rank, crop, n)
    return out.clone()


def unfold_layer(module: Any, modes: Modes, input: Tensor) -> Tensor:
    window = module.kernel_size, module.dilation, module.padding, module.stride
    return unfold(input, *window, padding_mode=modes)


def fold_layer(module: Any, modes: Modes, input: Tensor) -> Tensor:
    window = module.kernel_size, module.dilation, module.padding, module.stride
    return fold(input, module.output_size, *window, padding_mode=modes)
