"""A convolution's boundary: which part is a pad of ours, and which the conv's own zeros."""

from functools import lru_cache
from typing import NamedTuple

from .checks import Shape
from .modes import Modes
from .padding import forward_padding
from .windows import unfold_windows


class Conv(NamedTuple):
    """Each field but `groups` has an entry for every spatial dim, outermost first."""

    stride: Shape
    sides: tuple[tuple[int, int], ...]
    dilation: Shape
    modes: Modes
    groups: int

    def split(self) -> tuple[Shape, Modes, Shape]:
        """A pad's two arguments, the first () if none is needed, and the conv's own padding."""
        pad: list[int] = []
        own = []
        for (before, after), mode in zip(self.sides, self.modes, strict=True):
            even = type(before) is int and type(after) is int and before == after
            is_own = even and (mode == "constant" or before == 0)
            pad = ([0, 0] if is_own else [before, after]) + pad
            own.append(before if is_own else 0)
        needless = all(type(side) is int and side == 0 for side in pad)
        return () if needless else tuple(pad), self.modes[::-1], tuple(own)

    def transposed_size(self, size: Shape, kernel: Shape, output_padding: Shape) -> Shape:
        axes = zip(size, kernel, output_padding, *self[:3], strict=True)
        return tuple([(n - 1) * s + d * (k - 1) + 1 + o - a - b for n, k, o, s, (a, b), d in axes])


@lru_cache(maxsize=256)
def require_fit(op: str, shape: Shape, weight: Shape, conv: Conv, extra: Shape | None) -> None:
    """Refuse a bad conv before its pad runs. `extra` is a transposed conv's output_padding."""
    rank, groups = len(weight) - 2, conv.groups
    if groups < 1 or weight[0] % groups:
        raise RuntimeError(
            f"{op}: expected groups to divide weight's first dim of {weight[0]}, but got {groups}"
        )
    channels, size = weight[1] * groups if extra is None else weight[0], shape[-rank:]
    if shape[-rank - 1] != channels:
        raise RuntimeError(
            f"{op}: expected input to have {channels} channels for weight {tuple(weight)} in "
            f"{groups} groups, but got shape {tuple(shape)}"
        )
    size = size if extra is None else conv.transposed_size(size, weight[2:], extra)
    sides = tuple([side for pair in conv.sides for side in pair])
    unfold_windows((1, *size), weight[2:], conv.dilation, sides, conv.stride, op=op)
    pad = tuple([side for pair in conv.sides[::-1] for side in pair])
    forward_padding(op, tuple(size), pad, conv.modes[::-1])
