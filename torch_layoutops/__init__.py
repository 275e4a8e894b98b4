"""fold, unfold, padding, blocked layouts and pixels for PyTorch, on SIMD and Ascend C kernels.

Importing this package registers `torch.ops.layoutops.*`.
"""

from . import nn, npu
from ._conv import conv, conv_transpose
from ._explain import Explanation, explain
from ._functional import (
    backend_for,
    circular_pad,
    confusion_transpose,
    fold,
    pad,
    transdata,
    unfold,
)
from ._interop import inductor as _inductor  # noqa: F401
from ._interop.convert import HasModes as _HasModes  # noqa: F401
from ._interop.convert import _new_converted as _new_converted
from ._interop.convert import convert, revert
from ._interop.export import decompositions
from ._interop.patch import Patch, patch
from ._pixels import from_pixels

col2im = fold
im2col = unfold

__all__ = [
    "Explanation",
    "Patch",
    "backend_for",
    "circular_pad",
    "col2im",
    "confusion_transpose",
    "conv",
    "conv_transpose",
    "convert",
    "decompositions",
    "explain",
    "fold",
    "from_pixels",
    "im2col",
    "nn",
    "npu",
    "pad",
    "patch",
    "revert",
    "transdata",
    "unfold",
]

for _name in __all__:
    if _name not in ("nn", "npu"):  # a pickle names a function by its module, and ours may move
        globals()[_name].__module__ = __name__
