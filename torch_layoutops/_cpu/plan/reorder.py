"""transdata and confusion_transpose: each box of the two layouts is tiled by itself."""

from functools import partial

from ..._geometry.checks import Shape
from ..._geometry.layouts import Reorder
from ..._ir import boxes
from ..lower.copies import copy_tile
from ..lower.steps import Element
from ..lower.tiles import Piece, assemble, tiled_piece
from ..program import Program


def plan_reorder(reorder: Reorder, strides: Shape, element: Element) -> Program:
    make_tile = partial(copy_tile, element)
    tiles = (
        t for box in boxes(reorder, strides) for t in tiled_piece(Piece(*box), element, make_tile)
    )
    return assemble(tiles, element, reorder.src.shape, strides, reorder.output_shape)
