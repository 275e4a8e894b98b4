"""fold, unfold, circular padding and blocked layouts for PyTorch, on SIMD and Ascend C kernels.

Importing this package registers `torch.ops.layoutops.*`.
"""

import torch.fx as _fx

from . import nn
from ._convert import _new_converted, convert
from ._export import decompositions
from ._functional import (
    backend_for,
    circular_pad,
    confusion_transpose,
    fold,
    pad,
    transdata,
    unfold,
)
from ._patch import Patch, patch

col2im = fold
im2col = unfold

__all__ = [
    "Patch",
    "backend_for",
    "circular_pad",
    "col2im",
    "confusion_transpose",
    "convert",
    "decompositions",
    "fold",
    "im2col",
    "nn",
    "pad",
    "patch",
    "transdata",
    "unfold",
]

for _name in "circular_pad col2im confusion_transpose fold im2col pad transdata unfold".split():  # noqa: SIM905
    # fx records the call whole, as it does F.fold, so sizes may be proxies too.
    _fx.wrap(_name)
    # A pickle names a function by its module, and the private ones may move.
    globals()[_name].__module__ = __name__
_new_converted.__module__ = __name__
