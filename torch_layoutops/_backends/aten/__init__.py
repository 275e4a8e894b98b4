"""The ops in ATen calls: for other devices, for export, and for a machine with no compiler.

Sizes may be symbolic.
"""

from .layouts import reorder
from .padding import pad, pad_backward
from .pixels import from_pixels
from .windows import col2im, im2col

__all__ = ["col2im", "from_pixels", "im2col", "pad", "pad_backward", "reorder"]
