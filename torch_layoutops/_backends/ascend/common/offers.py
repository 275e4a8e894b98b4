"""What each kernel's planner gives to the chooser."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from .records import Launch

SUM_NAMES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


class Offer(NamedTuple):
    cycles: float  # by its estimate
    launches: Callable[[], tuple[Launch, ...]]  # called only if the offer is taken


def type_name(dtype: torch.dtype, adds: bool) -> str:
    """The end of a kernel's name. One that only moves cells goes by their size."""
    return SUM_NAMES[dtype] if adds else f"b{8 * dtype.itemsize}"
