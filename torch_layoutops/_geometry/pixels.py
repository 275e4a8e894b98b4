"""from_pixels: how a frame is stored, what becomes of its values, and where they go."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .checks import Shape, require, require_fits, require_one_of
from .formats import default_c0, format_layout, parse_format
from .frames import ONLY_AS_PLANES, format_of, frame_size
from .layouts import BLOCK, Layout, Reorder, plain
from .modes import Modes
from .padding import Padding, forward_padding

OP = "from_pixels"
DTYPES = torch.float32, torch.float16, torch.bfloat16, torch.float64
_FLOAT32_MAX = torch.finfo(torch.float32).max
# For the colours of from_planes: whether chroma has half the rows, and half the columns.
_SHIFTS = {"RGB": (0, 0), "GRAY": (0, 0), "YUV420": (1, 1), "YUV422": (0, 1)}


def _matrix(red: float, blue: float, full: bool) -> tuple[int, int, tuple[tuple[int, int], ...]]:
    """Derive a standard's integer matrix from the shares of red and blue in its luma.

    Returns black's Y, the weight of Y, and the weights of (U, V) for R, G and B, in 256ths.
    """
    luma, chroma = (256, 256) if full else (256 * 255 / 219, 256 * 255 / 224)
    u, v, green = 2 * (1 - blue) * chroma, 2 * (1 - red) * chroma, 1 - red - blue
    weights = (0, v), (-u * blue / green, -v * red / green), (u, 0)
    return 0 if full else 16, round(luma), tuple((round(a), round(b)) for a, b in weights)


_MATRICES = {
    "bt601": _matrix(0.299, 0.114, False),
    "jpeg": _matrix(0.299, 0.114, True),
    "bt709": _matrix(0.2126, 0.0722, False),
    "bt709-full": _matrix(0.2126, 0.0722, True),
    "bt2020": _matrix(0.2627, 0.0593, False),
}


class Channel(NamedTuple):
    """Its value is `(v - mean) * scale`, where `v` is the pixel's byte at `place`.

    From YUV, `v` is `(luma * Y + chroma . pair + bias) >> 8`, clamped to a byte, for the `pair` of
    chroma bytes as they are stored.
    """

    mean: float
    scale: float
    place: int = 0
    chroma: tuple[int, int] = (0, 0)
    bias: int = 0


class Pixels(NamedTuple):
    batched: bool
    has_byte_dim: bool  # whether the input's last dim runs through one pixel
    luma: int  # 0 unless the input is YUV
    channels: tuple[Channel, ...]
    padding: Padding  # of (N, C, H, W), on H and W
    dst: Layout  # of the same four axes
    dtype: torch.dtype
    output_shape: Shape

    def source_strides(self, strides: Shape) -> Shape:
        """Turn the input's strides into those of an image, a row, a pixel and a byte of it."""
        return (*[0] * (not self.batched), *strides, *[0] * (not self.has_byte_dim))

    @property
    def packing(self) -> Reorder:
        """The reorder from NCHW to the result's layout."""
        sizes = self.padding.output_shape
        return Reorder(sizes, plain(sizes, (0, 1, 2, 3)), self.dst, 1, self.dst.shape)

    def destination(self, dense: Shape) -> tuple[int, int, int, int, int]:
        """For these strides of `dst`'s dims: how many cells of a pixel lie together, zeros
        included, and the strides of an image, such a group, a row and a pixel."""
        strides, (_, channels, _, width) = self.dst.strides(dense), self.padding.output_shape
        image, group, row, pixel = (strides[axis, BLOCK] for axis in range(4))
        lanes = channels if group == 1 else self.dst.splits[1].lanes  # or the channels are last
        return lanes, image, group, row, pixel if width > 1 else lanes


class Source(NamedTuple):
    """The three planes that from_planes reads."""

    size: Shape  # (H, W)
    shifts: tuple[int, int]  # from a pixel's row and column to those of the last two planes
    deep: bool  # ten bits at the top of sixteen. A Channel's sum is then of quarters, and is exact
    antialias: bool


def _places(pixels: str, order: str) -> list[int]:
    """Find each result channel among a pixel's bytes, or for YUV among R, G and B."""
    if sorted(order) != [*"BGR"] and not order == pixels == "GRAY":
        raise RuntimeError(
            f"{OP}: expected order to be the letters RGB in any order, but got {order!r}"
        )
    stored = "RGB" if pixels.startswith("NV") else pixels
    return [0] if pixels == "GRAY" else [stored.index(letter) for letter in order]


def each_channel(name: str, values: tuple[float, ...], count: int) -> tuple[float, ...]:
    if len(values) not in (1, count):
        raise RuntimeError(
            f"{OP}: expected {name} to be a number, or one for each of {count} channels, "
            f"but got {len(values)}"
        )
    return values * (count // len(values))


def _layout(dst: str, sizes: Shape, batched: bool, c0: int | None, itemsize: int) -> Layout:
    if dst != "NC1HWC0" and sorted(dst) not in ([*"CHNW"], [*"CHW"]):
        raise RuntimeError(
            f"{OP}: expected dst to be an order of the letters NCHW or CHW, or NC1HWC0, "
            f"but got {dst!r}"
        )
    if batched and "N" not in dst:
        raise RuntimeError(f"{OP}: expected one image for {dst}, but got a batch of {sizes[0]}")
    if c0 is not None:
        require(dst == "NC1HWC0", lambda: f"{OP}: expected no c0 for {dst}, but got {c0}")
        require(c0 >= 1, lambda: f"{OP}: expected c0 to be at least 1, but got {c0}")
    fmt = parse_format("dst", dst if "N" in dst else f"N{dst}")
    return format_layout(fmt, "nchw", sizes, default_c0(itemsize) if c0 is None else c0, 1, False)


def from_pixels(x: Tensor, pixels: str, *options: Any) -> Pixels:
    """Check the op's arguments against its input."""
    if x.dtype != torch.uint8:
        raise RuntimeError(f"{OP}: expected images to be uint8, but got {x.dtype}")
    if (pixels := pixels.upper()) in ONLY_AS_PLANES:
        raise RuntimeError(f"{OP}: expected {pixels} to go to lo.from_pixels, or to from_planes")
    form = format_of(pixels)
    size = frame_size([*x.shape], pixels, form.storage, form.depth)
    return _converted(tuple(size), len(size) < x.dim(), pixels, *options)


def from_planes(
    planes: Sequence[Tensor], colours: str, size: Shape | None, antialias: bool, *options: Any
) -> tuple[Pixels, Source]:
    """Check the arguments of from_planes. The `Pixels` are those of the resized frame."""
    require_one_of(OP, "colours", colours := colours.upper(), _SHIFTS)
    first, shifts = planes[0], _SHIFTS[colours]
    shape, deep = tuple(first.shape), first.dtype == torch.uint16 and any(shifts)
    kinds = [(x.dtype, x.device) for x in planes]
    if not (deep or first.dtype == torch.uint8) or kinds.count(kinds[0]) < 3:
        raise RuntimeError(
            f"{OP}: expected planes on one device, all uint8 or for YUV all uint16, but got {kinds}"
        )
    require(len(shape) in (2, 3), lambda: f"{OP}: expected a plane of ([N,] H, W), but got {shape}")
    chroma = *shape[:-2], *[(n + s) // (1 + s) for n, s in zip(shape[-2:], shifts, strict=True)]

    def mismatch() -> str:
        got = " and ".join(str(tuple(x.shape)) for x in planes[1:])
        return f"{OP}: expected planes of shape {chroma} beside one of {shape}, but got {got}"

    for x in planes[1:]:
        require(x.dim() == len(shape), mismatch)
        for n, expected in zip(x.shape, chroma, strict=True):
            require(n == expected, mismatch)
    size = shape[-2:] if size is None else size
    require(len(size) == 2, lambda: f"{OP}: expected size to be (H, W), but got {size}")
    for n in (*shape[-2:], *size):
        require(n >= 1, lambda: f"{OP}: expected sizes above 0, but got {size} from {shape[-2:]}")
    pixels = _converted((*shape[:-2], *size), False, "NV12" if any(shifts) else colours, *options)
    if deep:
        channels = [c._replace(bias=4 * (c.bias - 128)) for c in pixels.channels]
        pixels = pixels._replace(channels=tuple(channels))
    return pixels, Source(shape[-2:], shifts, deep, antialias)


def _converted(
    frames: Shape,
    has_byte_dim: bool,
    pixels: str,
    dst: str,
    dtype: torch.dtype,
    mean: tuple[float, ...],
    scale: tuple[float, ...],
    order: str,
    matrix: str,
    pad: Shape,
    modes: Modes,
    c0: int | None,
) -> Pixels:
    dst, order, matrix = dst.upper(), order.upper(), matrix.lower()
    require_one_of(OP, "dtype", dtype, DTYPES)
    require_one_of(OP, "matrix", matrix, _MATRICES)
    if len(pad) not in (0, 2, 4):
        raise RuntimeError(f"{OP}: expected pad to have two entries for W, then H, but got {pad}")
    places = _places(pixels, order)
    for name, values in (("mean", mean), ("scale", scale)):
        if not all(abs(value) <= _FLOAT32_MAX for value in values):
            raise RuntimeError(f"{OP}: expected {name} to be finite in float32, but got {values}")
    means = each_channel("mean", mean, len(places))
    scales = each_channel("scale", scale, len(places))
    channels, luma = [*map(Channel, means, scales, places)], 0
    if pixels.startswith("NV"):
        black, luma, weights = _MATRICES[matrix]
        for i, channel in enumerate(channels):
            u, v = weights[channel.place]
            chroma, bias = (u, v) if pixels == "NV12" else (v, u), 128 * (1 - u - v) - luma * black
            channels[i] = channel._replace(place=0, chroma=chroma, bias=bias)
    *batch, height, width = frames
    unpadded = 2 - len(pad) // 2
    sizes = batch[0] if batch else 1, len(channels), height, width
    if 2 * len(modes) != len(pad):
        raise RuntimeError(
            f"{OP}: expected one mode for each of {len(pad) // 2} padded dims, but got {len(modes)}"
        )
    padding = forward_padding(OP, sizes, pad + (0, 0) * unpadded, modes + ("constant",) * unpadded)
    layout = _layout(dst, padding.output_shape, bool(batch), c0, dtype.itemsize)
    require_fits(OP, "the output's size", layout.shape)
    shape = layout.shape["N" not in dst :]
    return Pixels(bool(batch), has_byte_dim, luma, tuple(channels), padding, layout, dtype, shape)
