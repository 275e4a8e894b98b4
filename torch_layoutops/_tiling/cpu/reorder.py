"""transdata and confusion_transpose: each box of the two layouts is tiled by itself."""

from functools import partial

from ..._geometry.checks import Shape
from ..._geometry.layouts import Reorder
from ..nest import boxes
from .copies import copy_tile
from .program import Program
from .steps import Element
from .tiles import Piece, assemble, tiled_piece


def plan_reorder(reorder: Reorder, strides: Shape, element: Element) -> Program:
    make_tile = partial(copy_tile, element)
    tiles = (
        t for box in boxes(reorder, strides) for t in tiled_piece(Piece(*box), element, make_tile)
    )
    return assemble(tiles, element, reorder.src.shape, strides, reorder.output_shape)
