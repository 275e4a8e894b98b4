"""fold, unfold, padding, blocked layouts and pixels for PyTorch, on SIMD and Ascend C kernels.

Importing this package registers `torch.ops.layoutops.*`.
"""

from . import nn, npu
from ._api.blending import TileMerger
from ._api.convs import conv, conv_transpose
from ._api.explain import explain
from ._api.functions import (
    backend_for,
    circular_pad,
    confusion_transpose,
    fold,
    pad,
    transdata,
    unfold,
)
from ._api.pixels import from_pixels, letterbox
from ._api.products import aggregate, correlate, splat
from ._api.tiles import map_tiles
from ._backends.interface import Explanation
from ._interop.compare import Comparison, compare
from ._interop.compile import inductor as _inductor  # noqa: F401
from ._interop.drop_in.convert import HasModes as _HasModes  # noqa: F401
from ._interop.drop_in.convert import _new_converted as _new_converted
from ._interop.drop_in.convert import convert, revert
from ._interop.drop_in.patch import Patch, patch
from ._interop.export import decompositions

__version__ = "0.3.1"

col2im = fold
im2col = unfold

__all__ = [
    "Comparison",
    "Explanation",
    "Patch",
    "TileMerger",
    "aggregate",
    "backend_for",
    "circular_pad",
    "col2im",
    "compare",
    "confusion_transpose",
    "conv",
    "conv_transpose",
    "convert",
    "correlate",
    "decompositions",
    "explain",
    "fold",
    "from_pixels",
    "im2col",
    "letterbox",
    "map_tiles",
    "nn",
    "npu",
    "pad",
    "patch",
    "revert",
    "splat",
    "transdata",
    "unfold",
]

for _name in __all__:
    if _name not in ("nn", "npu"):  # a pickle names a function by its module, and ours may move
        globals()[_name].__module__ = __name__
