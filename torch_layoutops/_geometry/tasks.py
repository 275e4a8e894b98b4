"""Checked calls, as the ops hand them to a back end."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .checks import Shape
from .layouts import Reorder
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
    """From one layout to another."""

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
    """Of three planes, which are resized on the way."""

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
    """Of an image and weights, over the taps."""


class Correlate(Product):
    """Of an image and a query, over the channels of a group."""


class Splat(Product):
    """Of values and weights, over all that lands on a pixel."""
