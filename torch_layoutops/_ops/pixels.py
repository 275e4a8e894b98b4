"""from_pixels. Its input is bytes, so it has no derivative."""

from typing import Any

from torch import Tensor

from .._backends.aten import pixels as aten
from .._geometry import pixels as geometry
from .._geometry.tasks import FromPixels
from .launches import Op
from .pad import fill_cell, reads
from .registration import register
from .spec import OpSpec, Passage


def _check(x: Tensor, *args: Any) -> FromPixels:
    *leading, modes, value, c0 = args
    pixels = geometry.from_pixels(x, *leading, modes, c0)  # type: ignore[call-arg]
    fill = None if value is None else fill_cell(geometry.OP, pixels.dtype, modes, value)
    shape, dtype = pixels.output_shape, pixels.dtype
    return FromPixels(pixels, shape=shape, reads=reads(pixels.padding), dtype=dtype, fill=fill)


def _batched(x: Tensor, pixels: str, dst: str, *args: Any) -> Tensor:
    one = _check(x.new_empty(x.shape[1:]), pixels, dst, *args).pixels
    dst, leading = dst.upper(), (x.shape[0], one.padding.input_shape[0])
    frames = x if one.has_byte_dim or one.luma else x.unsqueeze(-1)
    if "N" not in dst:
        return from_pixels(frames, pixels, f"N{dst}", *args)
    out = from_pixels(frames.flatten(0, 1) if one.batched else frames, pixels, dst, *args)
    return out.unflatten(dst.index("N"), leading).movedim(dst.index("N"), 0)


def _passages(task: FromPixels, pixels: str, dst: str, *args: Any) -> list[Passage]:
    return [Passage((0,), dst.upper().index("N"))] if task.pixels.batched else []


from_pixels: Op = register(
    OpSpec(
        schema="from_pixels(Tensor images, str pixels, str dst, ScalarType dtype, float[] mean, "
        "float[] scale, str order, str matrix, SymInt[] pad, str[] mode, float? value, SymInt? c0) "
        "-> Tensor",
        check=_check,
        in_aten=aten.from_pixels,
        batched=_batched,
        passages=_passages,
    )
)
