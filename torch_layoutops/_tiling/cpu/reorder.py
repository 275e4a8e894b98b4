"""transdata and confusion_transpose: each box of the two layouts is tiled by itself."""

from ..._geometry.checks import Shape
from ..._geometry.layouts import Reorder
from ..nest import boxes
from .program import Program
from .steps import INPUT, OUTPUT, Element
from .tiles import Piece, assemble, tiled_piece


def plan_reorder(reorder: Reorder, strides: Shape, element: Element) -> Program:
    tiles = (
        tile
        for box in boxes(reorder, strides)
        for tile in tiled_piece(
            Piece(*box), element, lambda p: element.copy(INPUT, OUTPUT, p.loops)
        )
    )
    return assemble(tiles, element, reorder.src.shape, strides, reorder.output_shape)
