"""The boundary of each axis: the geometry that a pad and its gradient share."""

from math import prod
from typing import NamedTuple

import torch

from .checks import Shape, require, require_fits

Modes = tuple[str, ...]

MODES = ("constant", "circular", "reflect", "symmetric", "replicate", "pole")
MIRRORS = ("reflect", "symmetric", "pole")


class PadAxis(NamedTuple):
    """With `place = o - lead`, output index `o` reads the input at:

    | `mode` | |
    |---|---|
    | constant | `start + place`, or it is the fill unless `0 <= place < kept` |
    | circular | `start + place % kept` |
    | a mirror | the lesser of `r` and `mirror - r`, for `r = place % period` |
    | replicate | `place`, clamped to the input |

    The first two crop before they pad. The others crop afterwards, as `F.pad` does: they keep the
    whole input, and their `lead` may be negative. Outside its input, a pole also adds half the next
    axis's size to the index that this one reads, modulo that size.
    """

    size: int
    padded: int  # the output's size
    start: int  # first index that the crop keeps
    kept: int
    lead: int  # cells put in front
    mode: str

    @property
    def trail(self) -> int:
        return self.padded - self.kept - self.lead

    @property
    def mirror(self) -> int:
        return 2 * self.size - 1 - int(self.mode == "reflect")

    @property
    def period(self) -> int:
        if self.mode not in MIRRORS:
            return self.kept
        return 2 * self.size if self.mode != "reflect" else _positive_part(self.mirror - 1) + 1


class Padding(NamedTuple):
    input_shape: Shape
    output_shape: Shape
    axes: tuple[PadAxis, ...]  # the trailing dims, outermost first


def _positive_part(n: int) -> int:
    if type(n) is int:  # sym_max is slow
        return n if n > 0 else 0
    return torch.sym_max(n, 0) if isinstance(n, torch.SymInt) else (n + abs(n)) // 2


def _axis(op: str, size: int, before: int, after: int, mode: str) -> PadAxis:
    start, kept, lead, padded = 0, size, before, size + before + after
    if mode in ("constant", "circular"):
        start, lead = _positive_part(-before), _positive_part(before)
        kept = size - start - _positive_part(-after)
    elif mode not in MODES:
        raise RuntimeError(f"{op}: expected each mode to be one of {MODES}, but got {mode!r}")
    # F.pad's constant mode refuses any crop past the end; its others look at the sum alone.
    require(
        (kept if mode == "constant" else padded) >= 0,
        lambda: f"{op}: expected pad to crop at most the dim's {size}, but got {(before, after)}",
    )
    return PadAxis(size, padded, start, kept, lead, mode)


def _pairs(op: str, shape: Shape, pad: Shape) -> list[tuple[int, int]]:
    if len(pad) % 2 or len(pad) > 2 * len(shape):
        raise RuntimeError(
            f"{op}: expected pad to have two entries for each of at most {len(shape)} dims, "
            f"but got {tuple(pad)}"
        )
    return list(zip(pad[::2], pad[1::2], strict=True))[::-1]


def _require_globe(op: str, pole: PadAxis, inner: PadAxis | None) -> None:
    if inner is None or inner.mode != "circular":
        found = f"a {inner.mode!r} one" if inner else "none"
        raise RuntimeError(
            f"{op}: expected a 'pole' dim to have a 'circular' one just inside it, but got {found}"
        )
    require(
        inner.size % 2 == 0,
        lambda: f"{op}: expected the dim inside a 'pole' to be even, but its size is {inner.size}",
    )
    require(
        (pole.lead <= pole.size) & (pole.trail <= pole.size),
        lambda: (
            f"{op}: expected a 'pole' to add at most the dim's {pole.size} to a side, "
            f"but got {(pole.lead, pole.trail)}"
        ),
    )


def forward_padding(op: str, shape: Shape, pad: Shape, modes: Modes) -> Padding:
    """Check a pad against an input of this shape. `modes` are in `pad`'s order."""
    pairs = _pairs(op, shape, pad)
    if len(modes) != len(pairs):
        raise RuntimeError(
            f"{op}: expected one mode for each of {len(pairs)} padded dims, but got {len(modes)}"
        )
    leading = len(shape) - len(pairs)
    axes = tuple(
        _axis(op, size, *pair, mode)
        for size, pair, mode in zip(shape[leading:], pairs, modes[::-1], strict=True)
    )
    output_shape = (*shape[:leading], *(a.padded for a in axes))
    require_fits(op, "the unpadded size", shape)
    require_fits(op, "the padded size", output_shape)
    for axis, inner in zip(axes, (*axes[1:], None), strict=False):
        if axis.mode == "pole":
            _require_globe(op, axis, inner)
        if axis.mode not in ("constant", "circular"):  # these count on from beyond a crop
            require_fits(op, "four times a padded dim", (4, axis.size + axis.padded))
            require_fits(op, "four times a crop", (4, abs(axis.lead)))
        if axis.mode != "constant":
            require(
                (axis.kept > 0) | (prod(output_shape) == 0),
                lambda: (
                    f"{op}: expected pad to leave cells to wrap, but {tuple(pad)} leaves none in a "
                    f"dim of shape {tuple(shape)}"
                ),
            )
    return Padding(tuple(shape), output_shape, axes)


def backward_padding(op: str, grad_shape: Shape, pad: Shape, modes: Modes) -> Padding:
    """The padding whose output has the gradient's shape."""
    pairs = _pairs(op, grad_shape, pad)
    leading = len(grad_shape) - len(pairs)
    sizes = [n - a - b for n, (a, b) in zip(grad_shape[leading:], pairs, strict=True)]
    for size in sizes:
        require(
            size >= 0,
            lambda: f"{op}: expected pad to fit grad's shape {tuple(grad_shape)}, but got {pad}",
        )
    return forward_padding(op, (*grad_shape[:leading], *sizes), pad, modes)
