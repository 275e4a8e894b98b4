"""Checks that work on plain and symbolic sizes alike."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import cache

import torch
from torch.compiler import is_dynamo_compiling

from .._compat.autograd import check

Shape = tuple[int, ...]

INT64_MAX = 2**63 - 1


def require(condition: bool | torch.SymBool, message: Callable[[], str]) -> None:
    """Raise RuntimeError unless the condition holds; a symbolic one becomes a guard."""
    if condition is True:
        return
    # Dynamo refuses a check whose message names a size. Under torch.jit.trace a size is a tensor.
    if not (is_dynamo_compiling() or isinstance(condition, torch.Tensor)):
        check(condition, message)
    elif not condition:
        raise RuntimeError(message())


def require_one_of(op: str, name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        *others, last = map(repr, choices)
        listed = f"{'one of ' * (len(others) > 1)}{', '.join(others)} or {last}"
        raise RuntimeError(f"{op}: expected {name} to be {listed}, but got {value!r}")


def always(condition: bool | torch.SymBool) -> bool:
    """Whether it holds for every value that its symbolic sizes may take. This adds no guard."""
    if not isinstance(condition, torch.SymBool):  # under torch.jit.trace it may be a tensor
        return condition is True
    return torch.fx.experimental.symbolic_shapes.statically_known_true(condition)


def is_fixed(size: int) -> bool:
    """Whether it is the same in all runs of a graph. Dynamo passes a symbol off as an int."""
    if not is_dynamo_compiling():
        return type(size) is int
    shapes = torch.fx.experimental.symbolic_shapes
    return hasattr(shapes, "has_static_value") and shapes.has_static_value(size)  # not in torch 2.7


def require_fits(op: str, what: str, sizes: Sequence[int]) -> None:
    """Refuse a shape whose strides would overflow int64, even if a zero makes it empty."""
    product = 1
    for size in sizes:
        if isinstance(size, int) and size > 1:
            product *= size
    if product > INT64_MAX:
        raise RuntimeError(f"{op}: expected {what} to fit in int64, but got {tuple(sizes)}")


def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b


def known_empty(sizes: Sequence[int]) -> bool:
    """Whether some size is a plain zero. This never puts a guard on a symbolic one."""
    for size in sizes:  # noqa: SIM110, a generator would take three times as long
        if type(size) is int and size <= 0:
            return True
    return False


@cache
def _adds(dtype: torch.dtype) -> bool:
    return not re.search(r"bits|float4|e8m0|int[1-7]$", str(dtype))


def is_whole(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)


def require_mean(op: str, dtype: torch.dtype) -> None:
    """Refuse a dtype that has no mean. im2col's is only a gradient, so it takes no integers."""
    if dtype == torch.bool or (op == "im2col" and is_whole(dtype)):
        kinds = "a float or complex" if op == "im2col" else "an integer, float or complex"
        raise RuntimeError(f"{op}: expected {kinds} input for 'mean', but got {dtype}")


def require_summable(op: str, dtype: torch.dtype) -> None:
    """Refuse the dtypes that only hold bits: sub-byte, packed and scale types."""
    if not _adds(dtype):
        raise RuntimeError(f"{op}: expected input's dtype to be one that adds, but got {dtype}")
