"""One tile of a copy from the input to the output."""

from ..nest import dense_strides
from .steps import INPUT, OUTPUT, SCRATCH, Element, full
from .tiles import K, Piece, Tile
from .transposes import thrashing


def copy_tile(element: Element, piece: Piece, from_zero: bool = False) -> Tile:
    """Rows that would evict each other from L1 pass through scratch, as whole runs.

    That is the rule for weights, whose sizes are powers of two.
    """
    loops, copy = piece.loops, element.copy_from_zero if from_zero else element.copy
    steps = copy(INPUT, OUTPUT, loops)
    src_thrashes, dst_thrashes = thrashing(steps[0])
    if not (src_thrashes or (dst_thrashes and K("DS", 1))):
        return Tile(steps, piece.traffic_elems)
    side = "src_stride" if src_thrashes else "dst_stride"
    order = sorted(range(len(loops)), key=lambda i: -getattr(loops[i], side))
    sizes = [loop.valid if src_thrashes else loop.extent for loop in loops]
    into, out_of = [], []
    for loop, size, step in zip(loops, sizes, dense_strides(sizes, order), strict=True):
        valid = min(loop.valid, size)
        into.append(loop._replace(extent=size, valid=valid, dst_stride=step))
        out_of.append(
            loop._replace(src_stride=step) if src_thrashes else full(size, step, loop.dst_stride)
        )
    steps = element.copy(INPUT, SCRATCH, into) + copy(SCRATCH, OUTPUT, out_of)
    return Tile(steps, piece.traffic_elems, scratch_elems=piece.points)
