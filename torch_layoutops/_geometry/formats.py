"""transdata's formats, and the checks on a pair of them."""

from math import gcd, lcm
from typing import NamedTuple

from .checks import Shape, ceil_div, require, require_fits, require_one_of
from .layouts import Layout, Reorder, Split, plain, spell, whole

FRACTAL_ROWS = 16  # N0: the same for every dtype
_C0_BYTES = 32


class Format(NamedTuple):
    name: str
    axes: str  # the logical axes in canonical order; empty for ND and the matrix formats
    spelling: str  # see layouts.py; empty for plain formats

    @property
    def blocked(self) -> bool:
        return bool(self.spelling)

    @property
    def matrix(self) -> bool:
        """It packs the last two dims, m and k, as they are stored, whatever their letters."""
        return self.blocked and not self.axes

    @property
    def weight(self) -> bool:
        return "n0" in self.spelling


ND = Format("ND", "", "")
NZ = Format("FRACTAL_NZ", "", "k1 m1 m0 k0")
_NAMED = {
    f.name: f
    for f in (
        ND,
        NZ,
        Format("FRACTAL_ZZ", "", "m1 k1 m0 k0"),
        Format("NC1HWC0", "nchw", "n1 cg.c1 h1 w1 c0"),
        Format("NDC1HWC0", "ncdhw", "n1 d1 cg.c1 h1 w1 c0"),
        Format("FRACTAL_Z", "nchw", "ng.c1.h1.w1 n1 n0 c0"),
        Format("FRACTAL_Z_3D", "ncdhw", "ng.d1.c1.h1.w1 n1 n0 c0"),
    )
}
_BESIDE_ND = {"FRACTAL_Z": Format("FRACTAL_Z", "", "m1 k1 k0 m0")}  # a matrix, and not a weight


def default_c0(itemsize: int) -> int:
    return max(_C0_BYTES // itemsize, 1)


def parse_format(argument: str, text: str, partner: str = "") -> Format:
    name = text.upper()
    if name in _BESIDE_ND and partner.upper() == ND.name:
        return _BESIDE_ND[name]
    if name in _NAMED:
        return _NAMED[name]
    for axes in ("nchw", "ncdhw"):
        if sorted(name.lower()) == sorted(axes):
            return Format(name, axes, "")
    raise RuntimeError(
        f"transdata: expected {argument} to be an order of the letters NCHW or NCDHW, or one of "
        f"{', '.join(_NAMED)}, but got {text!r}"
    )


def parse_pair(src: str, dst: str) -> tuple[Format, Format]:
    return parse_format("src", src, dst), parse_format("dst", dst, src)


def stored_rank(name: str) -> int:
    """The fewest dims of a tensor that is packed in this format; 0 if the format is plain."""
    return len(_NAMED[name].spelling.split()) if name in _NAMED else 0


def _require_pair(src: Format, dst: Format) -> None:
    if src.matrix or dst.matrix:
        paired = all(fmt.matrix or not fmt.blocked for fmt in (src, dst))
    else:
        paired = src.axes == dst.axes
    if not paired:
        raise RuntimeError(
            f"transdata: expected src and dst to have the same axes, or FRACTAL_NZ or FRACTAL_ZZ "
            f"and a plain format, or FRACTAL_Z and ND, but got {src.name} and {dst.name}"
        )


def _require_options(src: Format, dst: Format, groups: int, c0: int | None, layout: str) -> None:
    pair = f"{src.name} to {dst.name}"
    blocked = src.blocked or dst.blocked
    require_one_of("transdata", "group_layout", layout, ("stacked", "diagonal"))
    if layout == "diagonal" and not (src.weight or dst.weight):
        raise RuntimeError(
            f"transdata: expected a weight in FRACTAL_Z or FRACTAL_Z_3D with group_layout "
            f"'diagonal', but got {pair}"
        )
    if groups < 1:
        raise RuntimeError(f"transdata: expected groups to be at least 1, but got {groups}")
    if groups > 1 and (not blocked or src.matrix or dst.matrix):
        raise RuntimeError(f"transdata: expected groups to be 1 for {pair}, but got {groups}")
    if c0 is not None:
        if not blocked:
            raise RuntimeError(f"transdata: expected no c0 for {pair}, but got {c0}")
        require(c0 >= 1, lambda: f"transdata: expected c0 to be at least 1, but got {c0}")


def _require_rank(src: Format, dst: Format, stored: Shape) -> None:
    if src.matrix and not dst.axes:
        rank, exact = 4, False
    elif src == ND:
        rank, exact = (2 if dst.matrix else 0), False
    elif src.matrix:
        rank, exact = len(dst.axes) + 2, True
    else:
        rank, exact = len(src.spelling.split() or src.axes), True
    if len(stored) < rank or (exact and len(stored) > rank):
        raise RuntimeError(
            f"transdata: expected input to have {'' if exact else 'at least '}{rank} dims for "
            f"{src.name} to {dst.name}, but got shape {tuple(stored)}"
        )


def _canonical(fmt: Format, axes: str, shape: Shape) -> Shape:
    """A shape in a plain format's own order, put in the order of the logical axes."""
    if fmt.blocked or not axes:
        return tuple(shape)
    return tuple(shape[fmt.name.lower().index(axis)] for axis in axes)


def _stored_sizes(src: Format, axes: str, stored: Shape) -> Shape:
    """The logical sizes that the input shows by itself, padding included."""
    if not src.blocked:
        return _canonical(src, axes, stored)
    if src.matrix:
        n = dict(zip(src.spelling.split(), stored[-4:], strict=True))
        return (*stored[:-4], n["m1"] * n["m0"], n["k1"] * n["k0"])
    return (stored[0], stored[-4] * stored[-1], *stored[1:-4], *stored[-3:-1])


def _logical_sizes(
    src: Format, dst: Format, axes: str, stored: Shape, shape: Shape | None
) -> Shape:
    if shape is None:
        if src.weight:
            raise RuntimeError(f"transdata: expected a shape to leave {src.name}, but got None")
        return _stored_sizes(src, axes, stored)
    rank = len(axes) or len(stored) - 2 * src.matrix
    if len(shape) != rank:
        raise RuntimeError(f"transdata: expected shape to have {rank} entries, but got {shape}")
    for size in shape:
        require(
            size >= 0, lambda: f"transdata: expected no negative size in shape, but got {shape}"
        )
    return _canonical(dst, axes, shape)


def _per_group(fmt: Format, axis: str, size: int, groups: int) -> int:
    require(
        size % groups == 0,
        lambda: (
            f"transdata: expected groups to divide {fmt.name}'s {axis} = {size}, but got {groups}"
        ),
    )
    return size // groups


def matrix_layout(sizes: Shape, c0: int, fmt: Format = NZ) -> Layout:
    """The innermost dim has C0 lanes."""
    m0, k0 = (FRACTAL_ROWS, c0) if fmt.spelling.endswith("k0") else (c0, FRACTAL_ROWS)
    matrix = Split(1, sizes[-2], m0), Split(1, sizes[-1], k0)
    return Layout((*map(whole, sizes[:-2]), *matrix), spell(fmt.spelling, "mk", len(sizes) - 2))


def format_layout(
    fmt: Format, axes: str, sizes: Shape, c0: int, groups: int, diagonal: bool
) -> Layout:
    if not fmt.blocked:
        order = map(axes.index, fmt.name.lower()) if axes else range(len(sizes))
        return plain(sizes, tuple(order))
    if fmt.matrix:
        return matrix_layout(sizes, c0, fmt)
    n, c, *spatial = sizes
    shared = 1
    if fmt.weight:
        rows = _per_group(fmt, "N", n, groups)
        if diagonal and groups > 1:
            # The fewest groups whose rows and columns both fill whole blocks.
            shared = min(groups, lcm(_fills_block(c, c0), _fills_block(rows, FRACTAL_ROWS)))
        n_split = Split(ceil_div(groups, shared), shared * rows, FRACTAL_ROWS)
        c_split = Split(1, shared * c, c0)
    else:
        n_split, c_split = whole(n), Split(groups, _per_group(fmt, "C", c, groups), c0)
    return Layout((n_split, c_split, *map(whole, spatial)), spell(fmt.spelling, axes), shared)


def _fills_block(size: int, lanes: int) -> int:
    return int(lanes) // gcd(int(size), int(lanes))


def require_stored(op: str, stored: Shape, layout: Layout, why: str) -> None:
    """The input must have exactly the layout's storage shape."""
    expected = layout.shape

    def message() -> str:
        return f"{op}: expected input to have shape {expected} for {why}, but got {tuple(stored)}"

    require(len(stored) == len(expected), message)
    for got, size in zip(stored, expected, strict=True):
        require(got == size, message)


def transdata_reorder(
    stored: Shape,
    itemsize: int,
    src_name: str,
    dst_name: str,
    shape: Shape | None,
    groups: int,
    c0: int | None,
    group_layout: str,
) -> Reorder:
    """Check transdata's arguments against an input of shape `stored`."""
    src, dst = parse_pair(src_name, dst_name)
    _require_pair(src, dst)
    _require_options(src, dst, groups, c0, group_layout)
    _require_rank(src, dst, stored)
    src_c0 = stored[-1] if src.blocked else 1
    require(src_c0 >= 1, lambda: f"transdata: expected a C0 of at least 1, but got shape {stored}")
    if c0 is not None and not dst.blocked:
        require(
            c0 == src_c0,
            lambda: f"transdata: expected c0 to be input's last dim, {src_c0}, but got {c0}",
        )
    axes = "" if src.matrix or dst.matrix else src.axes
    sizes = _logical_sizes(src, dst, axes, stored, shape)
    diagonal = group_layout == "diagonal"
    dst_c0 = default_c0(itemsize) if c0 is None else c0
    src_layout = format_layout(src, axes, sizes, src_c0, groups, diagonal)
    dst_layout = format_layout(dst, axes, sizes, dst_c0, groups, diagonal)
    why = src.name if shape is None else f"{src.name} of the given shape"
    require_stored("transdata", stored, src_layout, why + (f" in {groups} groups" * (groups > 1)))
    output_shape = dst_layout.shape
    require_fits("transdata", "the output's size", output_shape)
    return Reorder(sizes, src_layout, dst_layout, groups, output_shape)
