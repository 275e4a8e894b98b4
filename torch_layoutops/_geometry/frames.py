"""The formats of frames, as data, and the three planes that each one holds."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._compat.autograd import check


class Format(NamedTuple):
    """A frame's `storage` is one of these.

    - "packed": `([N,] H, W, depth)`. A place counts bytes from the start of a row.
    - "pairs": `([N,] 3H/2, W)`, with rows of chroma pairs under Y. A place is one of a pair.
    - "planes": the same shape, with one plane of chroma after the other. A place is one of the two.
    """

    colours: str  # as the op from_planes names them
    storage: str
    depth: int
    places: tuple[int, ...]  # of R, G and B, or of Y, U and V
    dtype: torch.dtype = torch.uint8


FORMATS = {
    "GRAY": Format("GRAY", "packed", 1, (0, 0, 0)),
    "NV12": Format("YUV420", "pairs", 0, (0, 0, 1)),
    "NV21": Format("YUV420", "pairs", 0, (0, 1, 0)),
    "I420": Format("YUV420", "planes", 0, (0, 0, 1)),
    "YV12": Format("YUV420", "planes", 0, (0, 1, 0)),
    "YUYV": Format("YUV422", "packed", 2, (0, 1, 3)),
    "UYVY": Format("YUV422", "packed", 2, (1, 0, 2)),
    "P010": Format("YUV420", "pairs", 0, (0, 0, 1), torch.uint16),
}
ONLY_AS_PLANES = "I420", "YV12", "YUYV", "UYVY", "P010"  # the op from_pixels takes the others too


def format_of(pixels: str) -> Format:
    if pixels in FORMATS:
        return FORMATS[pixels]
    if sorted(pixels) not in ([*"BGR"], [*"BGRX"]):
        raise RuntimeError(
            "from_pixels: expected pixels to be an order of the letters RGB, with an X for an "
            f"alpha or other ignored byte, or one of {', '.join(FORMATS)}, but got {pixels!r}"
        )
    return Format("RGB", "packed", len(pixels), tuple([pixels.index(letter) for letter in "RGB"]))


def _divides(part: int, size: int) -> bool:
    """A size that depends on data is checked when its graph runs."""
    if not torch.jit.is_scripting():  # noqa: SIM102, TorchScript skips only a whole branch
        if isinstance(size, torch.SymInt) and not size.node.has_hint():
            check(size % part == 0)
    return size % part == 0


def frame_size(shape: list[int], pixels: str, storage: str, depth: int) -> list[int]:
    """Check a frame's shape, and give its `([N,] H, W)`. TorchScript compiles this too."""
    rank = len(shape)
    if storage != "packed":
        if rank in (2, 3) and _divides(3, shape[-2]) and _divides(2, shape[-1]):
            return shape[:-2] + [shape[-2] // 3 * 2, shape[-1]]  # noqa: RUF005
        form = "3H/2, W), where H and W must be even"
    else:
        if depth == 1 and (rank == 2 or (rank == 3 and shape[-1] != 1)):
            return shape
        if rank in (3, 4) and shape[-1] == depth and (depth != 2 or _divides(2, shape[-2])):
            return shape[:-1]
        form = f"H, W, {depth})" + (" with an even W" if depth == 2 else "")
    raise RuntimeError(
        f"from_pixels: expected {pixels} images to have shape ([N,] {form}, but got {shape}"
    )


def planes_of(x: Tensor, pixels: str, storage: str, depth: int, places: list[int]) -> list[Tensor]:
    """Three views of a frame, each `([N,] rows, columns)`. TorchScript compiles this too."""
    shape = list(x.shape)
    size = frame_size(shape, pixels, storage, depth)
    if storage == "packed":
        if depth != 2:
            return [x if len(size) == x.dim() else x.select(-1, place) for place in places]
        return [x.select(-1, places[0])] + [x[..., at // 2 :: 2, at % 2] for at in places[1:]]
    half = x.size(-2) // 3
    luma, chroma = x.narrow(-2, 0, 2 * half), x.narrow(-2, 2 * half, half)
    if storage == "pairs":
        return [luma] + [chroma[..., place::2] for place in places[1:]]
    chroma = chroma.reshape(shape[:-2] + [2, half, x.size(-1) // 2])  # noqa: RUF005
    return [luma] + [chroma.select(-3, place) for place in places[1:]]


def planes_from_parts(parts: list[Tensor], pixels: str, form: Format) -> list[Tensor]:
    """Three planes, from `(y, u, v)` or from `(y, uv)` with its pairs in the format's order."""
    if len(parts) == 3:
        return parts
    if len(parts) != 2 or form.storage != "pairs":
        forms = "(y, uv) or " * (form.storage == "pairs")
        raise RuntimeError(
            f"from_pixels: expected the planes of {pixels} to be {forms}(y, u, v), "
            f"but got {len(parts)}"
        )
    luma, pairs = parts
    if pairs.dim() == luma.dim() + 1 and pairs.shape[-1] == 2:
        return [luma, *[pairs.select(-1, place) for place in form.places[1:]]]
    if pairs.dim() != luma.dim() or not pairs.dim() or pairs.shape[-1] % 2:
        raise RuntimeError(
            "from_pixels: expected uv to have shape ([N,] H/2, W) or ([N,] H/2, W/2, 2), "
            f"but got {tuple(pairs.shape)} beside a y of {tuple(luma.shape)}"
        )
    return [luma, *[pairs[..., place::2] for place in form.places[1:]]]
