"""Arrays with an offset for every cell, in elements."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Cells = NDArray[np.int64]

NOTHING = 1 << 58  # as a source; so is a sum of offsets and a few of these


def crossed(dims: Iterable[Cells]) -> Cells:
    """Every sum of one entry from each array, with their dims end to end."""
    total = np.zeros((), np.int64)
    for dim in dims:
        total = np.add.outer(total, dim)
    return total


def ramp(count: int, step: int) -> Cells:
    return np.arange(count) * step
