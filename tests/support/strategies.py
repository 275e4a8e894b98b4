"""Hypothesis strategies for valid calls.

Each comes in two sizes. Small calls reach every edge case; large ones, of up to about a million
cells, reach the vector bodies, the tile loops and the threads.
"""

from itertools import permutations
from math import prod
from typing import NamedTuple

from hypothesis import settings
from hypothesis import strategies as st

from . import oracles
from .tensors import DTYPES, INEXACT, Storage

LARGE_CELLS = 2**20
# Around the widths of vectors and tiles, then long enough to need several tiles.
_LARGE_SIZES = (1, 2, 3, 4, 7, 8, 9, 14, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 96, 100)
_LARGE_SIZES += (127, 128, 129, 255, 256, 257, 300, 513, 1024, 1031, 4099, 20000, 70001)


def effort(share):
    """Settings that run this share of the profile's examples."""
    return settings(max_examples=max(int(settings.default.max_examples * share), 1))


def dtypes(among=DTYPES):
    """Any of them, but half the time one that models use."""
    return st.sampled_from(among[:3]) | st.sampled_from(among)


inexact_dtypes = dtypes(INEXACT)


@st.composite
def large_sizes(draw, rank, cells=LARGE_CELLS):
    """Sizes whose product nears `cells`; which dims get the long sizes varies."""
    sizes = [1] * rank
    for place, dim in enumerate(draw(st.permutations(range(rank)))):
        fitting = [size for size in _LARGE_SIZES if size * prod(sizes) <= cells] or [1]
        choices = fitting[-4:] if place == rank - 1 else fitting
        sizes[dim] = draw(st.sampled_from(choices))
    return sizes


def _small_sizes(most):
    """Now and then a zero."""
    return st.sampled_from([*range(1, most + 1)] * (30 // most + 1) + [0])


@st.composite
def storages(draw, shape):
    rank, dims = len(shape), list(range(len(shape)))
    usual = [dims, dims[:-2] + dims[-2:][::-1], dims[:1] + dims[2:] + dims[1:2]]
    order = draw(st.sampled_from(usual) | st.sampled_from(usual) | st.permutations(dims))
    kind = draw(st.sampled_from(["dense", "dense", "dense", "sliced", "expanded", "overlapping"]))
    odd_dims = draw(st.sets(st.sampled_from(dims), min_size=1, max_size=2)) if rank else ()
    strides, step = [0] * rank, 1
    for dim in reversed(order):
        if kind == "dense" or dim not in odd_dims:
            strides[dim] = step
        elif kind == "sliced":
            strides[dim] = step * draw(st.integers(1, 2)) + draw(st.integers(0, 3))
        elif kind == "overlapping":
            strides[dim] = draw(st.integers(1, 3))
        step = max(step, strides[dim] * shape[dim])
    offset = draw(st.sampled_from([0, 0, 1, 3, 5]))
    guard = draw(st.sampled_from(["after", "before", None]))
    return Storage(tuple(strides), offset, guard, draw(st.integers(0, 2**16)))


class WindowCall(NamedTuple):
    planes: tuple[int, ...]  # (N, C) or (C,)
    size: list[int]
    kernel: list[int]
    dilation: list[int]
    padding: list[tuple[int, int]]
    stride: list[int]

    @property
    def window(self):
        return self.kernel, self.dilation, self.padding, self.stride

    @property
    def op_window(self):
        return self.kernel, self.dilation, [p for pair in self.padding for p in pair], self.stride

    @property
    def image_shape(self):
        return (*self.planes, *self.size)

    def columns_shape(self, layout="ncl"):
        rows = self.planes[-1] * prod(self.kernel)
        length = prod(oracles.window_counts(self.size, *self.window))
        return (*self.planes[:-1], *((length, rows) if layout == "nlc" else (rows, length)))


@st.composite
def window_calls(draw, large=False, ranks=(2, 1, 3), symmetric=False):
    rank = draw(st.sampled_from(ranks))
    kernels = [3, 2, 1, 4, 5, 7, 8, 16, 33, 130, 700] if large else [3, 2, 1, 4, 5]
    kernel, taps = [], 1
    for _ in range(rank):  # the innermost first
        kernel.insert(0, draw(st.sampled_from([k for k in kernels if k * taps <= 1100])))
        taps *= kernel[0]
    if large:
        batch, channels, *counts = draw(large_sizes(rank + 2, LARGE_CELLS // 2 // taps))
    else:
        batch, channels = draw(_small_sizes(3)), draw(st.integers(1, 5))
        counts = [draw(st.integers(1, 9 if rank < 3 else 4)) for _ in range(rank)]
    patches, axes = draw(st.integers(0, 5)) == 5, []
    for k, count in zip(kernel, counts, strict=True):
        if patches:
            axes.append((count * k, k, 1, (0, 0), k))
            continue
        d = draw(st.sampled_from([1, 1, 1, 2, 3]))
        strides = [1, 2, 3, 4, k, (k + 1) // 2, k + 1]
        s = draw(st.sampled_from([s for s in strides if not large or s <= k + 1]))
        reach = d * (k - 1) + 1
        padded = (count - 1) * s + reach + draw(st.integers(0, s - 1))
        sides = st.sampled_from([0, reach // 2, 1, reach + 1])
        before = min(draw(sides), (padded - 1) // (1 + symmetric))
        after = before if symmetric else min(draw(sides), padded - 1 - before)
        axes.append((padded - before - after, k, d, (before, after), s))
    planes = (channels,) if batch == 1 and draw(st.booleans()) else (batch, channels)
    return WindowCall(planes, *map(list, zip(*axes, strict=True)))


class PadCall(NamedTuple):
    shape: tuple[int, ...]
    pad: list[int]
    modes: list[str]

    @property
    def padded_shape(self):
        return tuple(oracles.padded_shape(self.shape, self.pad))


_MODES = ["circular", "reflect", "constant", "replicate", "symmetric", "circular"]


@st.composite
def mixed_modes(draw, sizes):
    """For dims of these sizes, the last one first."""
    modes = []
    for place, _ in enumerate(sizes):
        globe = modes[-1:] == ["circular"] and sizes[place] > 0 and sizes[place - 1] % 2 == 0
        modes.append(draw(st.sampled_from(["pole", "pole_reflect"] * 2 * globe + _MODES)))
    return modes


@st.composite
def pad_calls(draw, large=False):
    rank = draw(st.sampled_from([4, 3, 5, 2, 1] if large else [4, 3, 5, 2, 1, 6, 0]))
    if large:
        shape = draw(large_sizes(rank, LARGE_CELLS // 2))
    else:
        shape = [draw(_small_sizes(7 if rank < 5 else 3)) for _ in range(rank)]
    count = min(draw(st.sampled_from([2, 1, 3, 2, 1, 3, 4, 6, 0])), rank)
    alike = st.sampled_from(_MODES).map(lambda mode: [mode] * count)
    modes = draw(mixed_modes(shape[::-1][:count]) | alike)
    pad, cells = [], prod(shape)
    for place in range(count):
        size, fills = shape[-1 - place], modes[place] == "constant"
        grown = [1, 0, 2, 3, 1, 9, size, 2 * size + 1] if size or fills else [0]
        grown = [p for p in grown if cells * 2 * p <= LARGE_CELLS * max(size, 1)]
        grown = [
            p
            for p in grown
            if p <= max(size - ("_" in modes[place]), 0) or "pole" not in modes[place]
        ]
        kept = size
        for _ in range(2):
            most_cropped = max(kept - (not fills), 0)
            crops = draw(st.integers(0, 4)) == 4
            pad.append(
                -draw(st.integers(0, most_cropped)) if crops else draw(st.sampled_from(grown))
            )
            kept += min(pad[-1], 0)
        cells = cells // max(size, 1) * (size + sum(pad[-2:]))
    return PadCall(tuple(shape), pad, modes)


class Side(NamedTuple):
    """One end of a transdata call, as the oracle takes it."""

    name: str
    c0: int
    groups: int
    group_layout: str


class FormatCall(NamedTuple):
    sizes: tuple[int, ...]
    src: Side
    dst: Side


BLOCKED = {
    "NC1HWC0": "NCHW",
    "FRACTAL_Z": "NCHW",
    "NDC1HWC0": "NCDHW",
    "FRACTAL_Z_3D": "NCDHW",
    "FRACTAL_NZ": "ND",
}
# (src, dst, axes); None is any plain format.
FORMAT_PAIRS = [
    *((None, None, axes) for axes in ("NCHW", "NCDHW", "ND")),
    *((None, name, axes) for name, axes in BLOCKED.items()),
    *((name, None, axes) for name, axes in BLOCKED.items()),
    *((a, b, axes) for a, axes in BLOCKED.items() for b in BLOCKED if axes == BLOCKED[b] != "ND"),
]
_USUAL_ORDERS = {"NCHW": ["NHWC", "HWCN"], "NCDHW": ["NDHWC", "DHWCN", "NDCHW"], "ND": []}
_C0S = st.sampled_from([16, 8, 32]) | st.sampled_from([16, 4, 2, 1, 3, 5, 12, 24, 64])


def _plain_formats(axes):
    every = ["ND"] if axes == "ND" else ["".join(order) for order in permutations(axes)]
    return st.sampled_from([axes, *_USUAL_ORDERS[axes]]) | st.sampled_from(every)


@st.composite
def format_calls(draw, src, dst, axes, large=False):
    """`src` and `dst` are blocked formats, or None for some plain one."""
    names = [name or draw(_plain_formats(axes)) for name in (src, dst)]
    rank = len(axes) if axes != "ND" else draw(st.integers(2, 5))
    weight = any(name.startswith("FRACTAL_Z") for name in names)
    activation = any(name.endswith("C1HWC0") for name in names)
    groups = draw(st.sampled_from([1, 1, 1, 2, 3, 4, 6, 17, 32])) if weight or activation else 1
    if large:
        sizes = draw(large_sizes(rank, LARGE_CELLS // 4))
    else:
        blocked_dims = (rank - 2, rank - 1) if axes == "ND" else (0, 1)
        sizes = [draw(_small_sizes(40 if dim in blocked_dims else 3)) for dim in range(rank)]
    for dim, grouped in enumerate((weight, activation)):
        if grouped and groups > 1:
            sizes[dim] = oracles.ceil_div(sizes[dim], groups if large else 3) * groups
    layout = draw(st.sampled_from(["stacked", "diagonal"])) if weight else "stacked"
    sides = [Side(name, draw(_C0S), groups, layout) for name in names]
    while max(prod(oracles.places(s.name, sizes, *s[1:])[0]) for s in sides) > 2 * LARGE_CELLS:
        units = [groups if weight else 1, groups if activation else 1] + [1] * (rank - 2)
        dim = max(range(rank), key=lambda dim: sizes[dim] // units[dim])
        sizes[dim] = oracles.ceil_div(sizes[dim] // units[dim], 2) * units[dim]
    return FormatCall(tuple(sizes), *sides)


def transdata_options(sizes, src, dst):
    """(shape, groups, c0, group_layout), as the op takes them."""
    shape = sizes if dst.name in BLOCKED else oracles.places(dst.name, sizes)[0]
    c0 = dst.c0 if dst.name in BLOCKED else None
    return shape if src.name in BLOCKED else None, src.groups, c0, src.group_layout


@st.composite
def head_shapes(draw, large=False):
    """(B, N, S, P)"""
    if large:
        choices = [1, 2], [1, 3, 12, 16, 17], [16, 50, 128, 197], [8, 16, 24, 40, 64, 80]
        return tuple(draw(st.sampled_from(sizes)) for sizes in choices)
    return tuple(draw(_small_sizes(most)) for most in (2, 18, 20, 35))


def plain_shapes(rank, large=False):
    return large_sizes(rank) if large else st.tuples(*[_small_sizes(20)] * rank)
