"""The boundary of each axis: the geometry that a pad and its gradient share."""

from math import prod
from typing import NamedTuple

from .checks import Shape, require, require_fits, require_one_of
from .modes import CIRCULAR, MODES, Modes, PadAxis, positive_part


class Padding(NamedTuple):
    input_shape: Shape
    output_shape: Shape
    axes: tuple[PadAxis, ...]  # the trailing dims, outermost first

    @property
    def reaches_other_pole(self) -> bool:
        """Whether an added row reads the row at which a mirror turns. No kernel would roll it."""
        return any(a.mode.rolls and max(a.lead, a.trail) > a.period - a.size for a in self.axes)


def _axis(op: str, size: int, before: int, after: int, name: str) -> PadAxis:
    require_one_of(op, "each mode", name, MODES)
    mode = MODES[name]
    start, kept, lead, padded = 0, size, before, size + before + after
    if mode.step > 0:
        start, lead = positive_part(-before), positive_part(before)
        kept = size - start - positive_part(-after)
    # F.pad's constant mode refuses any crop past the end; its others look at the sum alone.
    require(
        (kept if mode.fills else padded) >= 0,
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
    names = {mode: name for name, mode in MODES.items()}
    name, most = repr(names[pole.mode]), pole.size - pole.mode.skip
    if inner is None or inner.mode != CIRCULAR:
        found = f"a {names[inner.mode]!r} one" if inner else "none"
        raise RuntimeError(
            f"{op}: expected a {name} dim to have a 'circular' one just inside it, but got {found}"
        )
    require(
        inner.size % 2 == 0,
        lambda: f"{op}: expected the dim inside a {name} to be even, but its size is {inner.size}",
    )
    require(
        (pole.lead <= most) & (pole.trail <= most),
        lambda: (
            f"{op}: expected a {name} to add at most {most} to a side of a dim of {pole.size}, "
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
        if axis.mode.rolls:
            _require_globe(op, axis, inner)
        if axis.mode.step < 1:  # these count on from beyond a crop
            require_fits(op, "four times a padded dim", (4, axis.size + axis.padded))
            require_fits(op, "four times a crop", (4, abs(axis.lead)))
        if not axis.mode.fills:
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
