"""The ops written straight from their formulas, in numpy. Nothing here imports the package.

Each takes and returns CPU tensors. `padding` is one `(before, after)` for each spatial dim.
"""

from itertools import product
from math import gcd, lcm, prod

import numpy as np
import torch

from .tensors import from_cells, from_numbers, to_cells, to_numbers


def ceil_div(a, b):
    return -(-a // b)


def window_counts(size, kernel, dilation, padding, stride):
    axes = zip(size, kernel, dilation, padding, stride, strict=True)
    return [(n + sum(p) - d * (k - 1) - 1) // s + 1 for n, k, d, p, s in axes]


def _taps(size, kernel, dilation, padding, stride):
    """For each tap in ascending order: the windows in which it meets a pixel, and those pixels."""
    counts, axes = window_counts(size, kernel, dilation, padding, stride), []
    for n, k, d, p, s, count in zip(size, kernel, dilation, padding, stride, counts, strict=True):
        places = [[(w, w * s + tap * d - p[0]) for w in range(count)] for tap in range(k)]
        inside = [[pair for pair in tap if 0 <= pair[1] < n] for tap in places]
        axes.append([np.array(tap, np.int64).reshape(-1, 2) for tap in inside])
    for tap in product(*axes):
        yield tuple((..., *np.ix_(*(axis[:, side] for axis in tap))) for side in (0, 1))


def _over_cover(image, size, *window):
    cover = np.zeros(size, np.int64)
    for _, pixels in _taps(size, *window):
        cover[pixels] += 1
    return image / np.maximum(cover, 1).astype(image.dtype)


@np.errstate(all="ignore")
def fold(x, size, kernel, dilation, padding, stride, reduce="sum", layout="ncl"):
    window, taps = (kernel, dilation, padding, stride), prod(kernel)
    columns = to_numbers(x.mT if layout == "nlc" else x)
    planes = (*columns.shape[:-2], columns.shape[-2] // taps)
    columns = columns.reshape(*planes, taps, *window_counts(size, *window))
    image = np.zeros((*planes, *size), columns.dtype)
    for terms, (windows, pixels) in zip(
        np.moveaxis(columns, len(planes), 0), _taps(size, *window), strict=True
    ):
        image[pixels] += terms[windows]
    return from_numbers(_over_cover(image, size, *window) if reduce == "mean" else image, x.dtype)


@np.errstate(all="ignore")
def unfold(x, kernel, dilation, padding, stride, reduce="sum", layout="ncl"):
    window, taps = (kernel, dilation, padding, stride), prod(kernel)
    planes, size = x.shape[: -len(kernel)], x.shape[-len(kernel) :]
    if reduce == "mean":
        x = from_numbers(_over_cover(to_numbers(x), size, *window), x.dtype)
    image, counts = to_cells(x), window_counts(size, *window)
    columns = np.zeros((taps, *planes, *counts), image.dtype)
    for cells, (windows, pixels) in zip(columns, _taps(size, *window), strict=True):
        cells[windows] = image[pixels]
    columns = np.moveaxis(columns, 0, len(planes))
    columns = columns.reshape(*planes[:-1], planes[-1] * taps, prod(counts))
    return from_cells(columns.swapaxes(-1, -2) if layout == "nlc" else columns, x.dtype)


_NUMPY_MODES = {
    "reflect": "reflect",
    "symmetric": "symmetric",
    "pole": "symmetric",
    "pole_reflect": "reflect",
    "replicate": "edge",
}


def pad_sources(size, before, after, mode):
    """The input index behind each output index; None stands for the fill."""
    outputs = range(size + before + after)
    if mode == "constant":
        return [o - before if 0 <= o - before < size else None for o in outputs]
    if mode == "circular":
        kept = size + min(before, 0) + min(after, 0)
        return [max(-before, 0) + (o - max(before, 0)) % kept for o in outputs]
    if max(abs(before), abs(after)) > 10**6:  # a crop undoes it. NumPy gives one period instead
        cycle = np.pad(
            np.arange(size), (0, max(size - 2 * ("reflect" in mode), 0)), _NUMPY_MODES[mode]
        )
        places = [o - before for o in outputs]
        return [
            min(max(p, 0), size - 1) if mode == "replicate" else cycle[p % len(cycle)]
            for p in places
        ]
    grown = np.pad(np.arange(size), (max(before, 0), max(after, 0)), _NUMPY_MODES[mode])
    return grown[max(-before, 0) :][: len(outputs)].tolist()


def _pad_axes(pad, modes):
    """(dim, before, after, mode), the outermost dim first."""
    return [(-1 - i, *pad[2 * i : 2 * i + 2], mode) for i, mode in enumerate(modes)][::-1]


def padded_shape(shape, pad):
    shape = list(shape)
    for i in range(len(pad) // 2):
        shape[-1 - i] += pad[2 * i] + pad[2 * i + 1]
    return shape


def _cross_pole(rows, dim, before, size):
    """`rows` has the padded dim first, and the dims inside that one last."""
    added = [o for o in range(len(rows)) if not 0 <= o - before < size]
    rows = rows.copy()
    rows[added] = np.roll(rows[added], rows.shape[dim + 1] // 2, dim + 1)
    return rows


def pad(x, pad, modes, value=None):
    if 0 in padded_shape(x.shape, pad):
        return torch.empty(padded_shape(x.shape, pad), dtype=x.dtype)
    fill = torch.zeros(1, dtype=x.dtype)
    fill = to_cells(torch.nn.functional.pad(fill, (1, 0), value=value)[0])
    cells = to_cells(x)
    for dim, before, after, mode in _pad_axes(pad, modes):
        sources, rows = pad_sources(x.shape[dim], before, after, mode), np.moveaxis(cells, dim, 0)
        rows = np.concatenate([rows, np.broadcast_to(fill, (1, *rows.shape[1:]))])
        rows = rows[[-1 if i is None else i for i in sources]]
        rows = _cross_pole(rows, dim, before, x.shape[dim]) if "pole" in mode else rows
        cells = np.moveaxis(rows, 0, dim)
    return from_cells(cells, x.dtype)


@np.errstate(all="ignore")
def pad_backward(grad, pad, modes):
    shape = padded_shape(grad.shape, [-p for p in pad])
    if grad.numel() == 0:
        return from_cells(np.zeros(shape, f"V{grad.itemsize}"), grad.dtype)
    sums = to_numbers(grad)
    for dim, before, after, mode in sorted(_pad_axes(pad, modes), key=lambda a: "pole" in a[3]):
        terms = np.moveaxis(sums, dim, 0)
        terms = _cross_pole(terms, dim, before, shape[dim]) if "pole" in mode else terms
        rows, started = np.zeros((shape[dim], *terms.shape[1:]), terms.dtype), set()
        for term, i in zip(terms, pad_sources(shape[dim], before, after, mode), strict=True):
            if i is not None:
                rows[i] = rows[i] + term if i in started else term
                started.add(i)
        sums = np.moveaxis(rows, 0, dim)
    return from_numbers(sums, grad.dtype)


def _modes_of(sides, constant):
    return ["constant" if flag else "circular" for flag in constant or [False] * (len(sides) // 2)]


def circular_pad(x, sides, constant=None, value=None):
    return pad(x, sides, _modes_of(sides, constant), value)


def circular_pad_backward(grad, sides, constant=None):
    return pad_backward(grad, sides, _modes_of(sides, constant))


def _nz_places(sizes, c0):
    *leading, m, k = np.indices(sizes, sparse=True)
    shape = (*sizes[:-2], ceil_div(sizes[-1], c0), ceil_div(sizes[-2], 16), 16, c0)
    return shape, (*leading, k // c0, m // 16, m % 16, k % c0)


def _zz_places(sizes, c0):
    *leading, m, k = np.indices(sizes, sparse=True)
    shape = (*sizes[:-2], ceil_div(sizes[-2], 16), ceil_div(sizes[-1], c0), 16, c0)
    return shape, (*leading, m // 16, k // c0, m % 16, k % c0)


def _activation_places(sizes, c0, groups):
    (n, c, *d, h, w), (batch, channels, *depth, height, width) = np.indices(sizes, int, True), sizes
    per_group = max(channels // groups, 1)
    blocks = ceil_div(channels // groups, c0)
    shape = (batch, *depth, groups * blocks, height, width, c0)
    return shape, (n, *d, c // per_group * blocks + c % per_group // c0, h, w, c % per_group % c0)


def _weight_places(sizes, c0, groups, diagonal):
    n, c, *d, h, w = np.indices(sizes, sparse=True)
    filters, channels, *depth, height, width = sizes
    d, depth, rows = sum(d), prod(depth), filters // groups
    shared = min(groups, lcm(c0 // gcd(channels, c0), 16 // gcd(rows, 16))) if diagonal else 1
    c1, n1 = ceil_div(shared * channels, c0), ceil_div(shared * rows, 16)
    group, row = np.divmod(n, max(rows, 1))
    ci, co = group % shared * channels + c, group % shared * rows + row
    first = (((group // shared * depth + d) * c1 + ci // c0) * height + h) * width + w
    shape = (ceil_div(groups, shared) * depth * c1 * height * width, n1, 16, c0)
    return shape, (first, co // 16, co % 16, ci % c0)


def places(name, sizes, c0=16, groups=1, group_layout="stacked"):
    """A format's storage shape, and the storage index of each logical cell.

    `sizes` are in N, C, (D,) H, W order, or as stored for ND and the matrix formats.
    """
    if name == "FRACTAL_NZ":
        return _nz_places(sizes, c0)
    if name == "FRACTAL_ZZ":
        return _zz_places(sizes, c0)
    if name in ("NC1HWC0", "NDC1HWC0"):
        return _activation_places(sizes, c0, groups)
    if name in ("FRACTAL_Z", "FRACTAL_Z_3D"):
        return _weight_places(sizes, c0, groups, group_layout == "diagonal")
    letters = "NCHW" if len(name) == 4 else "NCDHW"
    order = range(len(sizes)) if name == "ND" else [letters.index(letter) for letter in name]
    index = np.indices(sizes, sparse=True)
    return tuple(sizes[axis] for axis in order), tuple(index[axis] for axis in order)


def pack(logical, *layout):
    cells = to_cells(logical)
    shape, index = places(layout[0], cells.shape, *layout[1:])
    stored = np.zeros(shape, cells.dtype)
    if cells.size:
        stored[index] = cells
    return from_cells(stored, logical.dtype)


def unpack(stored, sizes, *layout):
    shape, index = places(layout[0], sizes, *layout[1:])
    assert stored.shape == shape
    if 0 in sizes:
        return torch.empty(sizes, dtype=stored.dtype)
    return from_cells(np.asarray(to_cells(stored)[index]), stored.dtype)


# Input and output: the format, and its dims, where H is N and P merged.
HEAD_SCENES = {
    "NZ2ND_0213": (("FRACTAL_NZ", "BNSP"), ("ND", "BSNP")),
    "NZ2NZ_0213": (("FRACTAL_NZ", "BNSP"), ("FRACTAL_NZ", "BSNP")),
    "NZ2NZ_012_WITH_N": (("FRACTAL_NZ", "BSH"), ("FRACTAL_NZ", "BNSP")),
    "NZ2ND_012_WITH_N": (("FRACTAL_NZ", "BSH"), ("ND", "BNSP")),
    "NZ2ND_012_WITHOUT_N": (("FRACTAL_NZ", "BNSP"), ("ND", "BSH")),
    "NZ2NZ_012_WITHOUT_N": (("FRACTAL_NZ", "BNSP"), ("FRACTAL_NZ", "BSH")),
}
# The ranks that each takes, and the two dims that it swaps.
PLAIN_SCENES = {
    "ND2ND_ONLY": ((2,), (0, 1)),
    "ND2ND_021": ((2, 3), (-2, -1)),
    "ND2ND_102": ((3,), (0, 1)),
    "ND2ND_210": ((3,), (0, 2)),
}


def _scene_sizes(dims, shape):
    sizes = dict(zip("BNSP", shape, strict=True), H=shape[1] * shape[3])
    return tuple(sizes[dim] for dim in dims)


def scene_input_shape(scene, shape, backward=False):
    name, dims = HEAD_SCENES[scene][backward]
    return places(name, _scene_sizes(dims, shape))[0]


def confusion_transpose(x, scene, shape=None, backward=False):
    if scene in PLAIN_SCENES:
        return from_cells(to_cells(x).swapaxes(*PLAIN_SCENES[scene][1]), x.dtype)
    (src, src_dims), (dst, dst_dims) = HEAD_SCENES[scene][:: -1 if backward else 1]
    have, want = (dims.replace("H", "NP") for dims in (src_dims, dst_dims))
    cells = to_cells(unpack(x, _scene_sizes(src_dims, shape), src))
    cells = cells.reshape(_scene_sizes(have, shape)).transpose([have.index(dim) for dim in want])
    return pack(from_cells(cells.reshape(_scene_sizes(dst_dims, shape)), x.dtype), dst)
