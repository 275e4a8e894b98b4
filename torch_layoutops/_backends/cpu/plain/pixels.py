"""from_pixels has only a plain plan, which csrc/cpu/plain/pixels.cpp runs."""

import struct
from collections.abc import Sequence

from ...._geometry.nests import dense_strides
from ...._geometry.pixels import Pixels
from ...._geometry.tasks import FromPixels
from .. import tuning
from ..job import Job, strategy
from ..program import Form, Frames, PixelChannel, Program
from .pads import pad_dim


def _bits(value: float) -> int:
    return struct.unpack("I", struct.pack("f", value))[0]


def frames_of(pixels: Pixels, image: int, row: int, pixel: int, offsets: Sequence[int]) -> Frames:
    """From a source with these strides, and these offsets of its channels."""
    lanes, to_image, to_group, *to_plane = pixels.destination(dense_strides(pixels.dst.shape))
    dims = tuple(map(pad_dim, pixels.padding.axes, (row, pixel), to_plane))
    channels = tuple(
        PixelChannel(offset, _bits(c.mean), _bits(c.scale), *c.chroma, c.bias)
        for offset, c in zip(offsets, pixels.channels, strict=True)
    )
    batch = pixels.padding.input_shape[0]
    return Frames(batch, image, to_image, to_group, lanes, pixels.luma, dims, channels)


@strategy("the result is float32 or a half type")
def pixel_rows(job: Job[FromPixels]) -> Program | None:
    pixels, strides, element = job.task.pixels, job.strides, job.element
    if not element.trained:
        return None
    # A stride that is never taken may be too large to multiply.
    batch, _, height, width = pixels.padding.input_shape
    counts = batch, height, width, len(pixels.channels)
    image, row, pixel, byte = (
        stride * (count > 1)
        for stride, count in zip(pixels.source_strides(strides), counts, strict=True)
    )
    frames = frames_of(pixels, image, row, pixel, [c.place * byte for c in pixels.channels])
    ahead = tuning.RUNS_AHEAD_BYTES * (job.traffic_bytes >= tuning.PREFETCH_COLD_BYTES)
    return job.program(Form.PIXELS, [frames], ahead=ahead)
