"""Plans transdata and confusion_transpose: a program for each shape of box, packed in launches."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from math import prod

from ...._geometry.nests import Box, Loop
from ..common.chips import BLOCK_BYTES, SPARE_SQUARE_BYTES, Chip
from ..common.offers import Offer
from ..common.rates import Rates
from ..common.records import Launch
from .routes import Nest, Step
from .search import choose
from .structs import (
    REORDER_AXES,
    REORDER_BOXES,
    REORDER_PROGRAMS,
    ReorderAxis,
    ReorderBox,
    ReorderLoop,
    ReorderProgram,
    ReorderStep,
    ReorderTiling,
)

_BUFFERS = 4  # two to load and two to store
_MIN_CORE_BYTES = 2048  # a box is not spread more thinly than this


def _shallow(box: Box) -> Iterator[Box]:
    """Unroll the shortest loops of a box that has more than a program can hold."""
    if len(box.loops) <= REORDER_AXES:
        yield box
        return
    loop = min(box.loops)
    first, *others = (other for other in box.loops if other is not loop)
    for i in range(loop.extent):
        loops = (first if i < loop.valid else first._replace(valid=0), *others)
        src_offset = box.src_offset + i * loop.src_stride
        yield from _shallow(Box(src_offset, box.dst_offset + i * loop.dst_stride, loops))


def _nest(loops: tuple[Loop, ...], itemsize: int) -> Nest:
    axes = list(reversed(loops))
    if any(loop.valid == 0 for loop in axes):
        # Nothing is read, so the source may as well look like the output.
        axes = [loop._replace(src_stride=loop.dst_stride) for loop in axes]

    def place(axis: int) -> tuple[bool, int]:
        loop = axes[axis]
        return loop.src_stride == 0 or (loop.valid == 1 and axis > 0), loop.src_stride

    return Nest(tuple(axes), tuple(sorted(range(len(axes)), key=place)), itemsize)


def _step(step: Step) -> ReorderStep:
    loops = tuple(ReorderLoop(*loop) for loop in step.loops)
    group = ReorderLoop(*step.group)
    return ReorderStep(int(step.transposes), step.clear_blocks, group, len(loops), loops)


@lru_cache(maxsize=1024)  # shapes that differ often share the boxes of their edges
def _program(
    loops: tuple[Loop, ...], itemsize: int, buffer_bytes: int, cores: int, rates: Rates
) -> tuple[float, ReorderProgram]:
    nest = _nest(loops, itemsize)
    cycles, tile, passage, load, store = choose(nest, buffer_bytes // itemsize, cores, rates)
    axes = [
        ReorderAxis(
            *loop,
            pieces=-(-loop.extent // tile[a]),
            tile=tile[a],
            in_stride=passage.loaded.strides.get(a, 0),
            out_stride=passage.stored.strides.get(a, 0),
        )
        for a, loop in enumerate(nest.axes)
    ]
    # Tiles are dealt with the first axis varying fastest. Were that an axis with light pieces, the
    # same cores could get those in every round.
    order = sorted(range(len(axes)), key=lambda a: -axes[a].valid / (axes[a].pieces * tile[a]))
    return cycles, ReorderProgram(
        tiles=prod(axis.pieces for axis in axes),
        axis_count=len(axes),
        step_count=len(passage.steps),
        cleared_axes=sum(1 << i for i, a in enumerate(order) if passage.load.counts[a] == tile[a]),
        clear_blocks=passage.loaded.size // nest.block_elems,
        axes=tuple(axes[a] for a in order),
        load=load.struct(order),
        store=store.struct(order),
        steps=tuple(map(_step, passage.steps)),
    )


def offer(nests: Iterable[Box], itemsize: int, chip: Chip) -> Offer:
    """To write these boxes, of elements of 1, 2 or 4 bytes."""
    alike: dict[tuple[Loop, ...], list[Box]] = defaultdict(list)
    for nest in nests:
        for box in _shallow(nest):
            alike[box.loops].append(box)
    sizes = {loops: itemsize * prod(loop.extent for loop in loops) for loops in alike}
    buffer_bytes = (chip.ub_bytes - SPARE_SQUARE_BYTES) // (_BUFFERS * BLOCK_BYTES) * BLOCK_BYTES

    batches: list[tuple[list[ReorderProgram], list[ReorderBox]]] = [([], [])]
    longest = mean = 0.0  # the cycles of a core
    for loops in sorted(alike, key=sizes.__getitem__, reverse=True):
        sharing = min(len(alike[loops]), REORDER_BOXES)
        cores = max(min(sizes[loops] // _MIN_CORE_BYTES, chip.vector_cores // sharing), 1)
        cycles, program = _program(loops, itemsize, buffer_bytes, cores, chip.rates)
        longest = max(longest, cycles)
        mean += cycles * len(alike[loops]) * cores / chip.vector_cores
        for box in alike[loops]:
            programs, placed = batches[-1]
            known = bool(programs) and programs[-1] is program
            if len(placed) == REORDER_BOXES or (not known and len(programs) == REORDER_PROGRAMS):
                programs, placed, known = [], [], False
                batches.append((programs, placed))
            if not known:
                programs.append(program)
            placed.append(ReorderBox(box.src_offset, box.dst_offset, len(programs) - 1))

    launches = tuple(
        Launch(
            f"reorder_b{8 * itemsize}",
            min(sum(programs[box.program].tiles for box in placed), chip.vector_cores),
            ReorderTiling(buffer_bytes, len(placed), tuple(placed), tuple(programs)),
        )
        for programs, placed in batches
    )
    return Offer(max(longest, mean), lambda: launches)
