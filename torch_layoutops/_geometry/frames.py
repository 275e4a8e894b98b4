"""The formats of frames, as data, and the three planes that each one holds."""

from typing import NamedTuple

import torch
from torch import Tensor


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


def planes_of(x: Tensor, pixels: str, storage: str, depth: int, places: list[int]) -> list[Tensor]:
    """Views of a frame, each `([N,] rows, columns)`. TorchScript compiles this too."""
    shape = list(x.shape)
    expected = f"from_pixels: expected {pixels} images to have shape"
    if storage == "packed":
        if depth == 1 and (x.dim() == 2 or (x.dim() == 3 and shape[-1] != 1)):
            x = x.unsqueeze(-1)
        if x.dim() < 3 or x.dim() > 4 or x.size(-1) != depth:
            raise RuntimeError(f"{expected} ([N,] H, W, {depth}), but got {shape}")
        if depth != 2:
            return [x.select(-1, place) for place in places]
        if x.size(-2) % 2 != 0:
            raise RuntimeError(f"{expected} ([N,] H, W, 2) with an even W, but got {shape}")
        return [x.select(-1, places[0])] + [x[..., at // 2 :: 2, at % 2] for at in places[1:]]
    if x.dim() < 2 or x.dim() > 3 or x.size(-2) % 3 != 0 or x.size(-1) % 2 != 0:
        raise RuntimeError(f"{expected} ([N,] 3H/2, W), but got {shape}: H and W must be even")
    half = x.size(-2) // 3
    luma, chroma = x.narrow(-2, 0, 2 * half), x.narrow(-2, 2 * half, half)
    if storage == "pairs":
        return [luma] + [chroma[..., place::2] for place in places[1:]]
    chroma = chroma.reshape(shape[:-2] + [2, half, x.size(-1) // 2])  # noqa: RUF005
    return [luma] + [chroma.select(-3, place) for place in places[1:]]


def planes_from_parts(parts: list[Tensor], pixels: str, form: Format) -> list[Tensor]:
    """From `(y, u, v)`, or from `(y, uv)` with its pairs in the format's order."""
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
