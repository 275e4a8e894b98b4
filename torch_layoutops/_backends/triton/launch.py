"""One launch of a Triton kernel, from the numbers of its plan."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import triton.language as tl
from torch import Tensor

from ..._geometry.checks import ceil_div

Dims = Sequence[Sequence[int]]  # each (extent, *strides), outermost first

_NARROW = 2**29  # below this, a coded number fits 32 bits, and so does the sum of a few offsets
_WIDE = 2**60
_MOST_PROGRAMS = 2**24 - 1  # HIP counts a grid's threads in 32 bits, and a program has 256


class TooLarge(Exception):
    """Such a call takes the ATen form."""


def coded(value: Any) -> Any:
    """Triton compiles again whenever an int in a tuple becomes 1 or a multiple of 16, even under
    `do_not_specialize`. A coded number is neither, so one kernel serves every shape."""
    return 4 * value + 3 if isinstance(value, int) else tuple(map(coded, value))


def _leaves(value: Any) -> Iterator[int]:
    if isinstance(value, int):
        yield abs(value)
    else:
        for each in value:
            yield from _leaves(each)


class Launch(NamedTuple):
    kernel: Any
    programs: int
    numbers: tuple[Any, ...]
    constants: dict[str, Any]

    def __call__(self, *tensors: Tensor) -> None:
        """Launch the kernel on the current device and stream."""
        self.kernel[(self.programs,)](*tensors, *self.numbers, **self.constants)


def launch(
    kernel: Any,
    rows: Dims,
    columns: int,
    numbers: Sequence[Any],
    largest: int,
    tile: tuple[int, int] = (4, 256),
    **constants: Any,
) -> Launch:
    """`largest` bounds whatever the kernel works out that is not among the numbers."""
    counts = prod(dim[0] for dim in rows), columns
    numbers = counts, rows[::-1], *numbers
    programs = prod(map(ceil_div, counts, tile))
    if (largest := max(largest, *_leaves(numbers))) >= _WIDE or programs > _MOST_PROGRAMS:
        raise TooLarge
    constants.update(
        ROWS=tile[0], COLUMNS=tile[1], INDEX=tl.int32 if largest < _NARROW else tl.int64
    )
    return Launch(kernel, programs, coded(numbers), constants)
