"""Plans for the native CPU kernels. `print` one to read it."""

from ..lower.steps import Element
from ..program import PLAN_FORMAT, Number, Program
from .fold import plan_col2im
from .pad import plan_pad, plan_pad_backward
from .reorder import plan_reorder
from .unfold import plan_im2col

__all__ = [
    "PLAN_FORMAT",
    "Element",
    "Number",
    "Program",
    "plan_col2im",
    "plan_im2col",
    "plan_pad",
    "plan_pad_backward",
    "plan_reorder",
]
