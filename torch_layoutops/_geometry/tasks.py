"""Checked calls, as the ops hand them to a back end."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .checks import Shape
from .layouts import Reorder
from .modes import unpadded
from .padding import Padding
from .pixels import Pixels, Source
from .products import Products
from .windows import Windows


@dataclass(slots=True, kw_only=True)
class Task:
    """Its inputs may have any strides, and its result is a new tensor. Sizes may be symbolic."""

    shape: Shape  # of the result
    reads: bool = True  # False if the result is empty, or all fill
    adds: bool = False  # or else it only moves cells
    layout: torch.memory_format = torch.contiguous_format
    dtype: torch.dtype | None = None  # of the result, unless it is the first input's
    fill: Tensor | None = None  # what a cell holds if it reads nothing: a 0-d CPU tensor, or zero


@dataclass(slots=True)
class Fold(Task):
    windows: Windows


@dataclass(slots=True)
class Unfold(Task):
    windows: Windows


@dataclass(slots=True)
class Pad(Task):
    padding: Padding
    value: float  # the fill, before it is cast


@dataclass(slots=True)
class PadGradient(Task):
    padding: Padding


@dataclass(slots=True)
class Move(Task):
    """Moves a tensor from one layout to another."""

    reorder: Reorder
    format_id: int | None = None  # for a result that torch_npu's tag is to describe


@dataclass(slots=True)
class FromPixels(Task):
    pixels: Pixels

    @property
    def padding(self) -> Padding:
        return self.pixels.padding


@dataclass(slots=True)
class FromPlanes(FromPixels):
    """Converts a frame that is given as three planes, and may resize it."""

    source: Source
    fills: list[Tensor]  # one for each channel, in place of `fill`


@dataclass(slots=True)
class Product(Task):
    """A sum over sliding windows of the products of two tensors."""

    products: Products

    @property
    def padding(self) -> Padding:
        return self.products.padding


class Aggregate(Product):
    """Sums the products of an image and weights over the taps."""


class Correlate(Product):
    """Sums the products of an image and a query over the channels of a group."""


class Splat(Product):
    """Sums the products of values and weights that land on each pixel."""

    @property
    def sums_padding(self) -> bool:
        """Whether its padding is added back onto the image."""
        return any(a.may_grow and not a.mode.fills for a in self.padding.axes)

    def into_frame(self, dtype: torch.dtype) -> "Splat":
        """The same splat into the whole padded image, in the dtype of its sums."""
        shape, dtype = self.padding.output_shape, torch.promote_types(dtype, torch.float32)
        pairs = zip(self.products.axes, shape[2:], strict=True)
        axes = tuple(axis._replace(size=size, before=0, after=0) for axis, size in pairs)
        padding = Padding(shape, shape, tuple(map(unpadded, shape[2:])))
        products = self.products._replace(axes=axes, padding=padding)
        return replace(self, products=products, shape=shape, dtype=dtype)
