"""Exact means of integers, from sums in int64. TorchScript compiles these too.

A value is cut into limbs of 22 bits, so that 2^40 of them can be added. The sums are then divided
as by hand, the highest limb first.
"""

import torch
from torch import Tensor

_BASE = 2**22  # TorchScript reads no global, but it does read a default


def limbs(x: Tensor, base: int = _BASE) -> list[Tensor]:
    """Cut integers into int64 limbs, the highest first. Only that one has a sign."""
    assert x.dtype != torch.bool, "expected integers for a mean, but got bool"
    rest, found = x.long(), torch.jit.annotate(list[Tensor], [])
    for _ in range(x.element_size() * 8 // 22):
        found.insert(0, rest % base)
        rest = (rest - found[0]).div(base, rounding_mode="trunc")
    if x.element_size() == 8 and not x.is_signed():
        rest = rest % (base // 4)  # its top bit was read as a sign
    return [rest] + found  # noqa: RUF005


def rounded_mean(sums: list[Tensor], count: Tensor, like: Tensor, base: int = _BASE) -> Tensor:
    """Divide the limbs' sums by `count`, round half to even, and cast to `like`'s dtype."""
    mean = left = torch.zeros_like(count)
    for limb in sums:
        total = left * base + limb
        left = total % count
        mean = mean * base + (total - left).div(count, rounding_mode="trunc")
    return (mean + (2 * left + mean % 2 > count).long()).to(like.dtype)
