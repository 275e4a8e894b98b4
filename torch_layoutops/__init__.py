"""fold, unfold, circular padding and blocked layouts for PyTorch, near the speed of a copy.

Importing this package registers `torch.ops.layoutops.*`.
"""

from ._functional import (
    backend_for,
    circular_pad,
    confusion_transpose,
    fold,
    pad,
    transdata,
    unfold,
)

col2im = fold
im2col = unfold

__all__ = [
    "backend_for",
    "circular_pad",
    "col2im",
    "confusion_transpose",
    "fold",
    "im2col",
    "pad",
    "transdata",
    "unfold",
]
