"""`from_pixels`, which settles the forms of its arguments and calls an op, and `letterbox`."""

from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling, is_exporting

from .._geometry.checks import Shape, is_fixed
from .._geometry.frames import ONLY_AS_PLANES, format_of, planes_from_parts, planes_of
from .._geometry.pixels import OP
from .._ops import pixels as pixel_ops
from .._ops import tracing
from .._ops.launches import Call
from .._ops.spec import Args
from . import arguments, fx
from .arguments import IntOrInts, ModeOrModes
from .functions import call_op

FloatOrFloats = float | Iterable[float]

_COMMON_PIXELS = "RGB", "BGR", "NV12", "GRAY"  # a repeated call need not respell these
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
    value: FloatOrFloats | None = None,
    c0: int | None = None,
    size: IntOrInts | None = None,
    antialias: bool = False,
) -> Tensor:
    """Turn decoded frames into a model's input: convert, resize, normalise, pad and lay out.

    Args:
        images: a tensor or NumPy array, with or without N. It is read where it lies. A format of
            `(N, 3H/2, W)` also takes its planes apart, as `(y, uv)` or `(y, u, v)`.
        pixels: an order of the letters RGB with at most one ignored X, as `(N, H, W, 3 or 4)`;
            `"GRAY"`, as `(N, H, W)` or `(N, H, W, 1)`; `"YUYV"` or `"UYVY"`, as `(N, H, W, 2)`;
            `"NV12"`, `"NV21"`, `"I420"`, `"YV12"` or, in uint16, `"P010"`, as `(N, 3H/2, W)`.
        dst: an order of the letters NCHW, or of CHW for one image, or `"NC1HWC0"`.
        mean, scale: a number, or one for each channel. A byte `v` becomes `(v - mean) * scale`.
        order: of the result's channels. A gray image has only one.
        matrix: `"bt601"`, `"jpeg"`, `"bt709"`, `"bt709-full"` or `"bt2020"`, for YUV.
        pad, mode, value: as for `pad`, on W and H. `value` may be one for each channel, and is
            not normalised.
        c0: the block's width in `NC1HWC0`. It defaults to 32 bytes.
        size, antialias: as for a bilinear `F.interpolate`, before the pad.
    """
    options = dst, dtype, mean, scale, order, matrix, pad, mode, value, c0, size, antialias
    if isinstance(images, (tuple, list)):
        return _by_planes([_as_tensor(plane, pixels)[0] for plane in images], pixels, *options)
    images, pixels = _as_tensor(images, pixels)
    if needs_planes(pixels, value, size):
        return _by_planes(images, pixels, *options)
    return call_op(from_pixels, resolve, images, pixels, *options)


def letterbox(source_size: IntOrInts, target_size: IntOrInts) -> tuple[Shape, Shape]:
    """The `size` and `pad` with which `from_pixels` centres a frame of `(H, W)` in another.

    That is the largest size of the source's aspect that fits. An odd cell of padding comes after.
    """
    height, width = arguments.per_dim("letterbox", "source_size", source_size, 2)
    tall, wide = arguments.per_dim("letterbox", "target_size", target_size, 2)
    if min(height, width, tall, wide) < 1:
        raise RuntimeError(
            f"letterbox: expected sizes above 0, but got {source_size} and {target_size}"
        )
    over, under = (tall, height) if tall * width <= wide * height else (wide, width)
    size = tuple([max((2 * n * over + under) // (2 * under), 1) for n in (height, width)])
    rows, columns = tall - size[0], wide - size[1]
    return size, (columns // 2, (columns + 1) // 2, rows // 2, (rows + 1) // 2)


def needs_planes(pixels: Any, value: Any, size: Any) -> bool:
    """Whether the call is beyond the op from_pixels, which alone has an Ascend kernel."""
    if size is not None or (value is not None and arguments.is_sequence(value)):
        return True
    return pixels not in _COMMON_PIXELS and str(pixels).upper() in ONLY_AS_PLANES


def _by_planes(images: Any, pixels: Any, *options: Any) -> Tensor:
    if (proxy := fx.recorded(from_pixels, images, (pixels, *options))) is not None:
        return proxy
    form = format_of(pixels := arguments.word(OP, "pixels", pixels).upper())
    with tracing.unwarned():
        if isinstance(images, Tensor):
            _require_planes_if_known(images, pixels)
            planes = planes_of(images, pixels, form.storage, form.depth, [*form.places])
        elif form.storage == "packed":
            raise arguments.bad_type(OP, f"{pixels} images", "one Tensor or NumPy array", images)
        else:
            planes = planes_from_parts(images, pixels, form)
    if planes[0].dtype != form.dtype:
        raise RuntimeError(
            f"{OP}: expected {pixels} images to be {form.dtype}, but got {planes[0].dtype}"
        )
    return tracing.run(pixel_ops.from_planes, *planes, form.colours, *planes_arguments(*options))


def _require_own_mode(images: Any, pixels: Any) -> None:
    """Refuse a PIL image whose mode is not what `pixels` says."""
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
    if len(shape) == 3 and pixels in ("GRAY", "NV12", "NV21", "I420", "YV12", "P010"):
        is_sliver = (shape[2] == 2 or shape[2] == 4) and shape[1] > 64
        if is_sliver or (pixels == "GRAY" and (shape[2] == 3 or shape[2] == 4)):
            raise RuntimeError(
                f"from_pixels: expected {pixels} images, but the last dim of shape {shape} holds "
                "colour channels. Name those in `pixels`, or give a batch of such narrow gray "
                "images the shape (N, H, W, 1)."
            )


def _require_planes_if_known(images: Tensor, pixels: str) -> None:
    """Skip that check for the symbolic sizes of an export, whose range it would narrow."""
    if not is_exporting() or all(map(is_fixed, images.shape[1:])):
        require_planes([*images.shape], pixels)


def _as_tensor(images: Any, pixels: Any) -> tuple[Tensor, Any]:
    is_tensor = isinstance(images, (Tensor, torch.fx.Proxy))
    return (images, pixels) if is_tensor else _from_array(images, pixels)


def _from_array(images: Any, pixels: Any) -> tuple[Tensor, Any]:
    """Wrap an array's memory. Reversed channels reverse `pixels`; any other flip makes a copy."""
    if is_dynamo_compiling():  # it traces arrays, and nothing else that converts to one
        if isinstance(images, numpy.ndarray):
            return torch.as_tensor(images), pixels
        return torch.compiler.disable(_from_array)(images, pixels)
    if not (isinstance(images, memoryview) or hasattr(type(images), "__array_interface__")):
        raise arguments.bad_type(OP, "images", "a Tensor or a NumPy array", images)
    _require_own_mode(images, pixels)
    array = numpy.asarray(images)
    if array.dtype not in (numpy.uint8, numpy.uint16):
        raise RuntimeError(
            f"{OP}: expected images to be uint8, or uint16 for P010, but got {array.dtype}"
        )
    letters = set(arguments.word(OP, "pixels", pixels))
    if array.ndim and array.strides[-1] < 0 and letters <= {*"rgbx"}:
        array, pixels = array[..., ::-1], pixels[::-1]
    if any(stride < 0 or stride % array.itemsize for stride in array.strides):
        array = array.copy()
    if not array.flags.writeable:  # torch would warn of writes, and we make none
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = numpy.asarray(SimpleNamespace(__array_interface__=interface, base=array))
    return torch.from_numpy(array), pixels


def _shared_arguments(dst: Any, dtype: Any, *options: Any) -> Args:
    """Settle the arguments that both ops take, from `dst` to `mode`."""
    mean, scale, order, matrix, pad, mode = options
    arguments.require_type(OP, "dtype", dtype, torch.dtype)
    sides = () if pad is None else tuple(arguments.integers(OP, "pad", pad))
    modes = arguments.modes(OP, "mode", mode, None)
    return (
        arguments.word(OP, "dst", dst).upper(),
        dtype,
        arguments.reals(OP, "mean", mean),
        arguments.reals(OP, "scale", scale),
        arguments.word(OP, "order", order).upper(),
        arguments.word(OP, "matrix", matrix),
        sides,
        modes * (len(sides) // 2) if isinstance(mode, str) else modes,
    )


def resolve(images: Tensor, pixels: Any, *options: Any) -> Call:
    *leading, value, c0, _size, _antialias = options
    shared, fill = _shared_arguments(*leading), arguments.fill_value(value, OP)
    pixels = arguments.word(OP, "pixels", pixels).upper()
    with tracing.unwarned():
        _require_planes_if_known(images, pixels)
    c0 = None if c0 is None else arguments.integer(OP, "c0", c0)
    return pixel_ops.from_pixels, (pixels, *shared, fill if shared[-2] else None, c0)


def planes_arguments(*options: Any) -> Args:
    """Settle the arguments of from_planes, from `dst` on."""
    *leading, value, c0, size, antialias = options
    shared = _shared_arguments(*leading)
    values = arguments.reals(OP, "value", 0.0 if value is None else value)
    if antialias not in (False, True):
        raise arguments.bad_type(OP, "antialias", "a bool", antialias)
    return (
        *shared,
        values if shared[-2] else (0.0,) * len(values),
        None if c0 is None else arguments.integer(OP, "c0", c0),
        None if size is None else tuple(arguments.per_dim(OP, "size", size, 2)),
        bool(antialias),
    )
