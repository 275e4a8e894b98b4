"""from_pixels. Its input is bytes, so it has no derivative."""

from typing import Any

import torch
from torch import Tensor

from .._geometry import pixels as geometry
from .._geometry.tasks import Task
from .launches import Op
from .pad import fill_cell, reads
from .registration import LIBRARY, register


def _check(x: Tensor, *args: Any) -> Task:
    *leading, modes, value, c0 = args
    pixels = geometry.from_pixels(x, *leading, modes, c0)  # type: ignore[call-arg]
    fill = None if value is None else fill_cell(geometry.OP, pixels.dtype, modes, value)
    task = Task("from_pixels", (pixels, fill), reads(pixels.padding), False, pixels.output_shape)
    return task._replace(dtype=pixels.dtype)


def _batched(x: Tensor, pixels: str, dst: str, *args: Any) -> Tensor:
    one = _check(x.new_empty(x.shape[1:]), pixels, dst, *args).args[0]
    dst, leading = dst.upper(), (x.shape[0], one.padding.input_shape[0])
    frames = x if one.has_byte_dim or one.luma else x.unsqueeze(-1)
    if "N" not in dst:
        return from_pixels(frames, pixels, f"N{dst}", *args)
    out = from_pixels(frames.flatten(0, 1) if one.batched else frames, pixels, dst, *args)
    return out.unflatten(dst.index("N"), leading).movedim(dst.index("N"), 0)


from_pixels: Op = register(
    "from_pixels(Tensor images, str pixels, str dst, ScalarType dtype, float[] mean, "
    "float[] scale, str order, str matrix, SymInt[] pad, str[] mode, float? value, SymInt? c0) "
    "-> Tensor",
    _check,
    _batched,
)
LIBRARY.impl(from_pixels.name, torch.library.fallthrough_kernel, "Autograd")
