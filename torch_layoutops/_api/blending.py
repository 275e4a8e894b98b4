"""TileMerger, and the weights and running totals that `map_tiles` shares with it."""

from collections.abc import Sequence
from functools import reduce
from math import inf
from typing import Any

import numpy
import torch
from torch import Tensor

from .._backends.aten.integers import rounded_mean
from .._geometry.checks import Shape, is_whole
from . import arguments
from .arguments import IntOrInts
from .functions import pad

REDUCTIONS = "mean", "sum", "max", "min"
# Each maps a cell's distance from the middle of its tile, in tile sizes, to the cell's weight.
_PROFILES = {
    "constant": torch.ones_like,
    "gaussian": lambda distance: torch.exp(-32 * distance.square()),
    "linear": lambda distance: 1 - 2 * distance.abs(),
}


def from_array(array: Any) -> Tensor:
    """A copy, since torch takes neither negative strides nor another byte order."""
    array = numpy.asarray(array)
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))


def outer_product(lines: Sequence[Tensor]) -> Tensor:
    return reduce(lambda product, line: product.unsqueeze(-1) * line, lines)


def zeros(shape: Shape, zero: Tensor) -> Tensor:
    """Made by our pad, which asks for huge pages: small ones would double the blending's time."""
    return pad(zero.expand(*shape[:-1], 1), [0, shape[-1] - 1], ["replicate"])


def rounded(x: Tensor, dtype: torch.dtype) -> Tensor:
    """For a cast to an integer dtype, round and saturate. NaN becomes 0."""
    if not is_whole(dtype) or x.dtype == dtype:
        return x
    if dtype == torch.bool:
        return x.abs() > 0.5
    limits = torch.iinfo(dtype)
    if x.is_floating_point():
        largest = limits.max - (limits.max >> 53)  # the largest that float64 holds exactly
        return x.double().round().nan_to_num_().clamp_(float(limits.min), float(largest))
    return x if dtype.itemsize == 8 else x.clamp(limits.min, limits.max)


class Blend:
    """How tiles combine where they overlap."""

    def __init__(self, op: str, weights: Any, reduce: Any) -> None:
        self.op, self.reduce = op, arguments.choice(op, "reduce", reduce, REDUCTIONS)
        self.adds = self.reduce in ("mean", "sum")
        self.weights: str | Tensor
        if isinstance(weights, str):
            self.weights = arguments.choice(op, "weights", weights, _PROFILES)
        elif isinstance(weights, (Tensor, numpy.ndarray, list, tuple)):
            self.weights = weights if isinstance(weights, Tensor) else from_array(weights)
            if not (self.weights.isfinite() & (self.weights >= 0)).all():
                raise RuntimeError(f"{op}: expected weights to be finite, and none below 0")
        else:
            raise arguments.bad_type(op, "weights", "a name or a Tensor", weights)
        if not self.adds:
            self.weights = "constant"
        self.is_constant = isinstance(self.weights, str) and self.weights == "constant"

    def dtype(self, tile: Tensor) -> torch.dtype:
        """The dtype in which such tiles are totalled."""
        if tile.is_floating_point() or tile.is_complex():
            return torch.promote_types(tile.dtype, torch.float32)
        return torch.int64 if self.is_constant else torch.float64

    def line(self, size: int, like: Tensor) -> Tensor:
        """The named weights along one dim of such a tile."""
        assert isinstance(self.weights, str)
        places = (torch.arange(size, dtype=torch.float64, device="cpu") + 0.5) / size - 0.5
        return _PROFILES[self.weights](places).to(like.device, self._weight_dtype(like))

    def _weight_dtype(self, tile: Tensor) -> torch.dtype:
        dtype = self.dtype(tile)
        return torch.float64 if dtype == torch.int64 else dtype.to_real()

    def of_cells(self, tile: Tensor, name: str) -> Tensor:
        """The weight of each cell of an `(N, C, *size)` tile."""
        size = tile.shape[2:]
        if isinstance(self.weights, str):
            return outer_product([self.line(n, tile) for n in size])
        if self.weights.shape[-len(size) :] != size or self.weights.numel() != size.numel():
            raise RuntimeError(
                f"{self.op}: expected weights to have the size of {name}, {tuple(size)}, "
                f"but got {tuple(self.weights.shape)}"
            )
        return self.weights.reshape(size).to(tile.device, self._weight_dtype(tile))

    def start(self, shape: Shape, tile: Tensor) -> Tensor:
        """Make the totals for cells that no tile has reached yet."""
        dtype = self.dtype(tile)
        if self.adds:
            return zeros(shape, tile.new_zeros((), dtype=dtype))
        if tile.is_complex():
            raise RuntimeError(
                f"{self.op}: expected real tiles for {self.reduce}, got {tile.dtype}"
            )
        ends = (-inf, inf) if dtype.is_floating_point else (-(2**63), 2**63 - 1)
        return tile.new_full(shape, ends[self.reduce == "min"], dtype=dtype)

    def add(self, totals: Tensor, tile: Tensor, weights: Tensor) -> None:
        tile = tile.to(totals.dtype)
        if not self.adds:
            pick = torch.maximum if self.reduce == "max" else torch.minimum
            totals.copy_(pick(totals.clone(), tile))  # backward needs the totals as they were
        elif self.is_constant:
            totals.add_(tile)
        else:
            totals.addcmul_(tile, weights)

    def finished(self, totals: Tensor, cover: Tensor, dtype: torch.dtype) -> Tensor:
        """The result before its cast to `dtype`. `cover` sums each cell's weights, and may be 0."""
        if self.reduce != "mean":
            return torch.where(cover > 0, totals, 0)
        divisor = torch.where(cover > 0, cover, 1)
        if totals.dtype == torch.int64 and dtype in (torch.int64, torch.uint64):
            return rounded_mean([totals], divisor.long(), totals)  # float64 would drop low bits
        return totals / divisor


class TileMerger:
    """Merges tiles that come at any place, in any order, into an `(N, C, *output_size)` result.

    `weights` and `reduce` are as for `map_tiles`. A cell that no tile covers is 0.
    """

    def __init__(
        self, output_size: IntOrInts, *, weights: str | Tensor = "constant", reduce: str = "mean"
    ) -> None:
        op = "TileMerger"
        self._blend = Blend(op, weights, reduce)
        sizes = output_size if arguments.is_sequence(output_size) else [output_size]
        self._size = arguments.integers(op, "output_size", sizes)
        if not 1 <= len(self._size) <= 3 or min(self._size) < 1:
            raise RuntimeError(
                f"{op}: expected output_size to be 1 to 3 sizes above 0, but got {self._size}"
            )
        self._totals: Tensor | None = None

    def add(self, tile: Tensor, start: IntOrInts) -> None:
        """Add an `(N, C, *size)` tile whose first cell lies at `start`."""
        op, blend, totals = "TileMerger.add", self._blend, self._totals
        arguments.require_type(op, "tile", tile, Tensor)
        rank = len(self._size)
        if rank == 1 and totals is None:  # one size stands for all of the first tile's dims
            rank = max(tile.dim() - 2, 1)
        size = self._size * (rank // len(self._size))
        starts = arguments.per_dim(op, "start", start, rank)
        name = f"the tile at {tuple(starts)}"
        shape = (*(tile if totals is None else totals).shape[:2], *size)
        places = [slice(at, at + n) for at, n in zip(starts, tile.shape[2:], strict=False)]
        inside = all(0 <= at.start <= at.stop <= n for at, n in zip(places, size, strict=False))
        if tile.dim() != rank + 2 or rank > 3 or tile.shape[:2] != shape[:2] or not inside:
            raise RuntimeError(
                f"{op}: expected {name} to be (N, C, *size) and to lie inside a result of shape "
                f"{shape}, but got shape {tuple(tile.shape)}"
            )
        weights = blend.of_cells(tile, name)
        if totals is None:
            totals = self._totals = blend.start(shape, tile)
            self._size, self._dtype, self._cover = size, tile.dtype, weights.new_zeros(size)
        if (tile.dtype, tile.device) != (self._dtype, totals.device):
            raise RuntimeError(
                f"{op}: expected {name} to be {self._dtype} on {totals.device}, like the first, "
                f"but got {tile.dtype} on {tile.device}"
            )
        blend.add(totals[(slice(None), slice(None), *places)], tile, weights)
        self._cover[tuple(places)].add_(weights)

    def result(self) -> Tensor:
        """Merge the tiles so far, in their dtype. More may be added afterwards."""
        if self._totals is None:
            raise RuntimeError("TileMerger.result: expected a tile to have been added")
        merged = self._blend.finished(self._totals, self._cover, self._dtype)
        return rounded(merged, self._dtype).to(self._dtype)
