"""from_pixels, and from_planes, which also resizes. Their inputs are ints, and get no gradient."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._backends.aten import pixels as aten
from .._geometry import pixels as geometry
from .._geometry.checks import known_empty
from .._geometry.pixels import Pixels
from .._geometry.tasks import FromPixels, FromPlanes
from .launches import Op
from .pad import fill_cell, reads
from .registration import register
from .spec import OpSpec, Passage


def _check(x: Tensor, *args: Any) -> FromPixels:
    *leading, modes, value, c0 = args
    pixels = geometry.from_pixels(x, *leading, modes, c0)
    fill = None if value is None else fill_cell(geometry.OP, pixels.dtype, modes, value)
    shape, dtype = pixels.output_shape, pixels.dtype
    return FromPixels(pixels, shape=shape, reads=reads(pixels.padding), dtype=dtype, fill=fill)


def _check_planes(
    first: Tensor, second: Tensor, third: Tensor, colours: str, *args: Any
) -> FromPlanes:
    *leading, modes, values, c0, size, antialias = args
    planes = first, second, third
    pixels, source = geometry.from_planes(planes, colours, size, antialias, *leading, modes, c0)
    shape, dtype, zero = pixels.output_shape, pixels.dtype, partial(torch.zeros, (), device="cpu")
    values = geometry.each_channel("value", values, len(pixels.channels))
    cells = [fill_cell(geometry.OP, dtype, modes, value) for value in values]
    fills = [zero(dtype=dtype) if cell is None else cell for cell in cells]
    return FromPlanes(pixels, source, fills, shape=shape, reads=not known_empty(shape), dtype=dtype)


def _on_batch(
    op: Op, frames: list[Tensor], one: Pixels, pixels: str, dst: str, *args: Any
) -> Tensor:
    dst, leading = dst.upper(), (frames[0].shape[0], one.padding.input_shape[0])
    if "N" not in dst:
        return op(*frames, pixels, f"N{dst}", *args)
    out = op(*[x.flatten(0, 1) if one.batched else x for x in frames], pixels, dst, *args)
    return out.unflatten(dst.index("N"), leading).movedim(dst.index("N"), 0)


def _batched(x: Tensor, *args: Any) -> Tensor:
    one = _check(x.new_empty(x.shape[1:]), *args).pixels
    frames = x if one.has_byte_dim or one.luma else x.unsqueeze(-1)
    return _on_batch(from_pixels, [frames], one, *args)


def _batched_planes(*given: Any) -> Tensor:
    one = _check_planes(*[x.new_empty(x.shape[1:]) for x in given[:3]], *given[3:]).pixels
    return _on_batch(from_planes, [*given[:3]], one, *given[3:])


def _passages(task: FromPixels, pixels: str, dst: str, *args: Any) -> list[Passage]:
    dims = (0, 0, 0) if isinstance(task, FromPlanes) else (0,)
    return [Passage(dims, dst.upper().index("N"))] if task.pixels.batched else []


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
from_planes: Op = register(
    OpSpec(
        schema="from_planes(Tensor first, Tensor second, Tensor third, str colours, str dst, "
        "ScalarType dtype, float[] mean, float[] scale, str order, str matrix, SymInt[] pad, "
        "str[] mode, float[] value, SymInt? c0, SymInt[]? size, bool antialias) -> Tensor",
        check=_check_planes,
        in_aten=aten.from_planes,
        batched=_batched_planes,
        passages=_passages,
    )
)
