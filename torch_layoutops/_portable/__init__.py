"""The ops in ATen calls: for other devices, for export, and for a machine with no compiler.

Sizes may be symbolic.
"""

from .fold import col2im, im2col
from .layouts import reorder
from .padding import pad, pad_backward
from .pixels import from_pixels

__all__ = ["col2im", "from_pixels", "im2col", "pad", "pad_backward", "reorder"]
