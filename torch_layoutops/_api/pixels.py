"""`from_pixels`: it settles the forms of its arguments, then calls the op."""

from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling, is_exporting

from .._geometry.checks import is_fixed
from .._geometry.pixels import OP
from .._ops import pixels as pixel_ops
from .._ops import tracing
from .._ops.launches import Call
from . import arguments
from .arguments import ModeOrModes
from .functions import call_op

FloatOrFloats = float | Iterable[float]

_PIL_MODES = {"L": "GRAY", "RGB": "RGB", "RGBA": "RGBX", "RGBX": "RGBX"}


def from_pixels(
    images: Any,
    pixels: str,
    dst: str = "NCHW",
    *,
    dtype: torch.dtype = torch.float32,
    mean: FloatOrFloats = 0.0,
    scale: FloatOrFloats = 1.0,
    order: str = "RGB",
    matrix: str = "bt601",
    pad: Sequence[int] | None = None,
    mode: ModeOrModes = "constant",
    value: float | None = None,
    c0: int | None = None,
) -> Tensor:
    """Turn decoded frames into a model's input: convert, normalise, crop, pad and lay out at once.

    Args:
        images: a uint8 tensor or NumPy array, with or without N. It is read where it lies.
        pixels: an order of the letters RGB with at most one ignored X, as `(N, H, W, 3 or 4)`;
            `"GRAY"`, as `(N, H, W)` or `(N, H, W, 1)`; `"NV12"` or `"NV21"`, as `(N, 3H/2, W)`.
        dst: an order of the letters NCHW, or of CHW for one image, or `"NC1HWC0"`.
        mean, scale: a number, or one for each channel. A byte `v` becomes `(v - mean) * scale`.
        order: of the result's channels. A gray image has only one.
        matrix: `"bt601"`, `"bt709"` or `"jpeg"`, for NV12 and NV21.
        pad, mode, value: as for `pad`, on W and H. `value` is not normalised.
        c0: the block's width in `NC1HWC0`. It defaults to 32 bytes.
    """
    if not isinstance(images, (Tensor, torch.fx.Proxy)):
        images, pixels = _from_array(images, pixels)
    options = dtype, mean, scale, order, matrix, pad, mode, value, c0
    return call_op(from_pixels, resolve, images, pixels, dst, *options)


def _require_own_mode(images: Any, pixels: Any) -> None:
    """A PIL image says what its bytes mean."""
    mode = images.mode if hasattr(images, "getbands") else None
    if mode is not None and _PIL_MODES.get(mode) != arguments.word(OP, "pixels", pixels).upper():
        remedy = (
            f"pass {_PIL_MODES[mode]!r}" if mode in _PIL_MODES else "convert() it to 'RGB' or 'L'"
        )
        raise RuntimeError(
            f"{OP}: expected an image of {pixels} pixels, but its mode is {mode!r}: {remedy}"
        )


def require_planes(shape: list[int], pixels: str) -> None:
    """Refuse an image with colour channels that would pass for a batch of narrow planes.

    The op itself takes it, since stored programs may rely on that. TorchScript compiles this too.
    """
    if len(shape) == 3 and pixels in ("GRAY", "NV12", "NV21"):
        is_sliver = (shape[2] == 2 or shape[2] == 4) and shape[1] > 64
        if is_sliver or (pixels == "GRAY" and (shape[2] == 3 or shape[2] == 4)):
            raise RuntimeError(
                f"from_pixels: expected {pixels} images, but the last dim of shape {shape} holds "
                "colour channels. Name those in `pixels`, or give a batch of such narrow gray "
                "images the shape (N, H, W, 1)."
            )


def _from_array(images: Any, pixels: Any) -> tuple[Tensor, Any]:
    """On the same memory, unless it runs backwards along more than a pixel's bytes."""
    if is_dynamo_compiling():  # it traces arrays, and nothing else that converts to one
        if isinstance(images, numpy.ndarray):
            return torch.as_tensor(images), pixels
        return torch.compiler.disable(_from_array)(images, pixels)
    if not (isinstance(images, memoryview) or hasattr(type(images), "__array_interface__")):
        raise arguments.bad_type(OP, "images", "a Tensor or a NumPy array", images)
    _require_own_mode(images, pixels)
    array = numpy.asarray(images)
    if array.dtype != numpy.uint8:
        raise RuntimeError(f"{OP}: expected images to be uint8, but got {array.dtype}")
    letters = set(arguments.word(OP, "pixels", pixels))
    if array.ndim and array.strides[-1] < 0 and letters <= {*"rgbx"}:
        array, pixels = array[..., ::-1], pixels[::-1]
    if min(array.strides, default=0) < 0:
        array = array.copy()
    if not array.flags.writeable:  # torch would warn of writes, and we make none
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = numpy.asarray(SimpleNamespace(__array_interface__=interface, base=array))
    return torch.from_numpy(array), pixels


def resolve(images: Tensor | None, pixels: Any, dst: Any, *options: Any) -> Call:
    dtype, mean, scale, order, matrix, pad, mode, value, c0 = options
    arguments.require_type(OP, "dtype", dtype, torch.dtype)
    sides = () if pad is None else tuple(arguments.integers(OP, "pad", pad))
    modes = arguments.modes(OP, "mode", mode, None)
    fill = arguments.fill_value(value, OP)
    pixels = arguments.word(OP, "pixels", pixels).upper()
    # An exported program must take a whole range of sizes.
    if images is not None and (not is_exporting() or all(map(is_fixed, images.shape[1:]))):
        with tracing.unwarned():
            require_planes([*images.shape], pixels)
    return pixel_ops.from_pixels, (
        pixels,
        arguments.word(OP, "dst", dst).upper(),
        dtype,
        arguments.reals(OP, "mean", mean),
        arguments.reals(OP, "scale", scale),
        arguments.word(OP, "order", order).upper(),
        arguments.word(OP, "matrix", matrix),
        sides,
        modes * (len(sides) // 2) if isinstance(mode, str) else modes,
        fill if sides else None,
        None if c0 is None else arguments.integer(OP, "c0", c0),
    )
