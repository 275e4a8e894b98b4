"""One tile of a copy from the input to the output."""

from ..._ir import dense_strides
from .steps import INPUT, OUTPUT, SCRATCH, Element, full
from .tiles import Piece, Tile
from .transposes import thrashes


def copy_tile(element: Element, piece: Piece, from_zero: bool = False) -> Tile:
    """Source rows that would evict each other from L1 go to scratch first, as whole runs.

    That is the rule for packed weights, whose sizes are powers of two.
    """
    copy = element.copy_from_zero if from_zero else element.copy
    steps = copy(INPUT, OUTPUT, piece.loops)
    if not thrashes(steps[0]):
        return Tile(steps, piece.traffic_elems)
    loops = sorted(piece.loops, key=lambda loop: -loop.src_stride)
    dense = list(zip(loops, dense_strides([loop.valid for loop in loops]), strict=True))
    steps = element.copy(INPUT, SCRATCH, [full(x.valid, x.src_stride, step) for x, step in dense])
    steps += copy(SCRATCH, OUTPUT, [x._replace(src_stride=step) for x, step in dense])
    return Tile(steps, piece.traffic_elems, scratch_elems=piece.points)
