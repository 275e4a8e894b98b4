"""Plain plans that leave the sizes open, for the calls that stock torch does in microseconds.

Checking the arguments and the geometry of a small pad takes longer than stock's whole call. So once
a call has passed, the same arguments on a contiguous tensor of other sizes only fill in a plan.
"""

from collections.abc import Callable
from struct import Struct
from typing import Any

from ...._geometry.checks import Shape
from ...._geometry.formats import FRACTAL_ROWS, default_c0
from ...._geometry.padding import PadAxis
from ...._geometry.tasks import Task
from .. import tuning
from ..lower.element import Element
from ..program import Form, PadDim, Program, WindowDim
from .windows import MODES, has_thin_edges, sums_bytes

# From the input's shape and its number of cells to the output's shape and strides, and the plan.
# It gives None for sizes that need the full checks, or that are worth a better plan.
Filler = Callable[[Shape, int], tuple[Shape, Shape, bytes] | None]


def _packer(dims: int, kind: Any) -> Callable[..., bytes]:
    """Of a Program's fields and its dims'. Making records would take as long as all the rest."""
    return Struct(f"{len(Program._fields) + 1 + dims * len(kind._fields)}q").pack


def _pad(element: Element, backward: bool, axes: tuple[PadAxis, ...]) -> Filler | None:
    sides = [(a.lead, a.padded - a.size, int(MODES[a.mode])) for a in reversed(axes)]
    if any(a.mode == "pole" or a.kept < a.size or min(a.lead, a.trail) < 0 for a in axes):
        return None
    size, scratch_bytes = element.size_bytes, sums_bytes(element, len(axes)) * backward
    thin = has_thin_edges(axes[-1].lead, axes[-1].trail, element, backward)
    longest_row = tuning.TILE_BYTES // size * thin
    form, pack = Form.PAD_BACKWARD if backward else Form.PAD, _packer(len(sides) + 1, PadDim)
    head = int(form), size, int(element.number), 0, 2, len(sides) + 1

    def fill(shape: Shape, cells: int) -> tuple[Shape, Shape, bytes] | None:
        sizes, strides, d = [*shape], [0] * len(shape), len(shape)
        dims: list[int] = []
        src, dst, room = 1, 1, tuning.LONG_TILE_BYTES // size
        for lead, extra, mode in sides:
            d -= 1
            given = sizes[d]
            n = given - extra if backward else given
            if n < 1:
                return None
            sizes[d] = extent = n if backward else n + extra
            whole = not dims and n <= longest_row
            tile = extent if whole or extent < 2 * room else room or 1
            dims[:0] = tile, src, dst, n, n + extra, 0, n, lead, mode, whole, d  # a PadDim
            strides[d] = dst
            src, dst, room = src * given, dst * extent, room // extent
        planes = cells // src
        dims[:0] = room or 1, src, dst, planes, planes, 0, planes, 0, True, False, 0
        while d:
            d -= 1
            strides[d] = dst
            dst *= sizes[d]
        if (traffic := (cells + dst) * size) > tuning.ANY_SIZE_BYTES:
            return None
        threads = traffic // tuning.THREAD_BYTES
        plan = pack(cells * size, dst * size, scratch_bytes, threads, *head, *dims)
        return tuple(sizes), tuple(strides), plan

    return fill


def _matrix(
    element: Element, src: str, dst: str, shape: Any, groups: int, c0: Any, *_: Any
) -> Filler | None:
    if (src, dst, shape, c0) != ("ND", "FRACTAL_NZ", None, None):
        return None
    size = element.size_bytes
    lanes, pack = default_c0(size), _packer(3, WindowDim)
    head = Form.UNFOLD, size, element.number, 0, 2, 3

    def fill(shape: Shape, cells: int) -> tuple[Shape, Shape, bytes] | None:
        *leading, m, k = shape
        tall, wide, count = -(-m // FRACTAL_ROWS), -(-k // lanes), cells // (m * k)
        rows = tall * FRACTAL_ROWS
        column, written = rows * lanes, wide * rows * lanes
        strides = [column, FRACTAL_ROWS * lanes, lanes, 1]
        dims = [  # three WindowDims
            *(count, 0, m * k, 1, 1, 0, count, 1, written, False, 1, 1),
            *(m, 0, k, 1, 1, 0, rows, 1, lanes, False, 1, FRACTAL_ROWS),
            *(k, 0, 1, wide, lanes, column, lanes, 1, 1, False, tuning.ANY_SIZE_BLOCKS, lanes),
        ]
        for n in reversed(leading):
            strides.insert(0, written)
            written *= n
        if (traffic := (cells + written) * size) > tuning.ANY_SIZE_BYTES:
            return None
        plan = pack(cells * size, written * size, 0, traffic // tuning.THREAD_BYTES, *head, *dims)
        return (*leading, wide, tall, FRACTAL_ROWS, lanes), tuple(strides), plan

    return fill


def filler(op: str, args: tuple[Any, ...], task: Task, element: Element) -> Filler | None:
    """For an op's arguments, which have passed its checks on a tensor of this rank."""
    if task.function in ("pad", "pad_backward"):
        axes, plain = task.args[0].axes, all(each is None for each in args[2:])  # no fill or format
        return _pad(element, task.adds, axes) if plain and 0 < len(axes) < 8 else None
    return _matrix(element, *args) if op == "transdata" and len(args) == 6 else None
