"""Layouts as data: where each logical index is stored.

A layout splits the index on every logical axis into three digits (group, block, lane) and says
which storage dim holds each. With 40 channels, 2 groups and C0 = 16, channel 37 is place 17 of
group 1: block 1, lane 1. NC1HWC0, spelled "n1 cg.c1 h1 w1 c0", stores it at [n, 1*2 + 1, h, w, 1].
"""

from functools import lru_cache
from math import prod
from typing import NamedTuple

from .checks import Shape, ceil_div

GROUP, BLOCK, LANE = range(3)
_LEVELS = {"g": GROUP, "1": BLOCK, "0": LANE}

Digit = tuple[int, int]  # (axis, level)


class Split(NamedTuple):
    """An axis of `groups * span` indices; each group is zero-padded to whole blocks."""

    groups: int
    span: int
    lanes: int

    @property
    def extents(self) -> Shape:
        return self.groups, ceil_div(self.span, self.lanes), self.lanes


class Layout(NamedTuple):
    splits: tuple[Split, ...]  # one a logical axis
    dims: tuple[tuple[Digit, ...], ...]  # each storage dim's digits, most significant first
    # Groups that share one block-diagonal matrix. Above 1, the splits of axes 0 and 1 describe the
    # stack of those matrices, not the weight.
    diagonal: int = 1

    def extent(self, digit: Digit) -> int:
        groups, span, lanes = self.splits[digit[0]]
        return (span + lanes - 1) // lanes if digit[1] == BLOCK else lanes if digit[1] else groups

    def strides(self, dim_strides: Shape) -> dict[Digit, int]:
        """Give the stride of each digit, from the strides of the storage dims."""
        strides = {}
        for dim, stride in zip(self.dims, dim_strides, strict=True):
            strides[dim[-1]] = stride
            for i in range(len(dim) - 1, 0, -1):
                strides[dim[i - 1]] = stride = stride * self.extent(dim[i])
        return strides

    @property
    def shape(self) -> Shape:
        extent = self.extent
        return tuple([prod(map(extent, dim)) if dim[1:] else extent(dim[0]) for dim in self.dims])


class Reorder(NamedTuple):
    """One logical tensor, moved from one layout to another."""

    sizes: Shape
    src: Layout
    dst: Layout
    groups: int
    output_shape: Shape


def whole(size: int) -> Split:
    return Split(1, size, 1)


@lru_cache(256)
def spell(spelling: str, axes: str, first_axis: int = 0) -> tuple[tuple[Digit, ...], ...]:
    """Storage dims from a spelling whose letters name the axes from `first_axis` on.

    The axes before those are stored in front, as they are.
    """
    named = tuple(
        tuple((first_axis + axes.index(digit[0]), _LEVELS[digit[1]]) for digit in dim.split("."))
        for dim in spelling.split()
    )
    return (*(((axis, BLOCK),) for axis in range(first_axis)), *named)


def plain(sizes: Shape, order: Shape) -> Layout:
    """The layout whose storage dim `i` is logical axis `order[i]`."""
    return Layout(tuple(map(whole, sizes)), tuple([((axis, BLOCK),) for axis in order]))


def permutation(sizes: Shape, order: Shape) -> Reorder:
    dst = plain(sizes, order)
    return Reorder(sizes, plain(sizes, tuple(range(len(sizes)))), dst, 1, dst.shape)
