"""`map_tiles`: runs a function over overlapping tiles, and blends its results as they come.

The result's first spatial dim is cut into strips at every edge of a tile. A strip has totals only
from its first tile to its last, and is then written out, so about one row of tiles is ever held.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice, pairwise, product
from math import ceil, prod
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor

from .._compat.autograd import without_autocast
from .._geometry.checks import Shape
from .._geometry.modes import MODES
from . import arguments
from .arguments import IntOrInts, ModeOrModes
from .blending import Blend, from_array, outer_product, rounded, zeros
from .functions import pad

OP = "map_tiles"
Array = Tensor | numpy.ndarray
_Piece = tuple[slice, slice]  # of a tile along one dim: its cells in the whole, and in the tile


class _Axis(NamedTuple):
    size: int
    tile: int
    starts: Sequence[int]
    mode: str

    def pieces(self, start: int) -> list[_Piece]:
        """The parts of the tile at `start`: one, or two if it comes round."""
        first = min(self.tile, self.size - start)
        pieces = [(slice(start, start + first), slice(0, first))]
        if first < self.tile <= self.size:
            pieces.append((slice(0, self.tile - first), slice(first, None)))
        return pieces


def _axis(size: int, tile: int, overlap: int, mode: str) -> _Axis:
    if not 0 <= overlap < tile:
        raise RuntimeError(
            f"{OP}: expected 0 <= overlap < tile_size, but got an overlap of {overlap} for {tile}"
        )
    if size < tile and MODES[mode].rolls:
        raise RuntimeError(f"{OP}: expected a {mode} dim of at least a tile, {tile}, got {size}")
    if mode == "circular" and size >= tile:
        return _Axis(size, tile, range(0, size, tile - overlap), mode)
    return _Axis(size, tile, [*range(0, size - tile, tile - overlap), max(size - tile, 0)], mode)


def _read(input: Array, axes: Sequence[_Axis], image: int, starts: Shape) -> Tensor:
    def joined(index: tuple[Any, ...]) -> Tensor:
        if (dim := len(index) - 2) == len(axes):
            part = input[index]
            return part if isinstance(part, Tensor) else from_array(part)
        parts = [joined((*index, cells)) for cells, _ in axes[dim].pieces(starts[dim])]
        return torch.cat(parts, dim + 1) if parts[1:] else parts[0]

    tile = joined((image, slice(None)))
    for dim, axis in enumerate(axes):
        if axis.size < axis.tile:
            inner = len(axes) - 1 - dim
            sides, modes = [0, 0] * inner + [0, axis.tile - axis.size], ["constant"] * inner
            tile = pad(tile, sides, [*modes, axis.mode])
    return tile


def _scaled(axis: _Axis, tile: int, describe: str) -> _Axis:
    """Scale an axis of the input to that of the result, whose tiles have this size."""
    scale = Fraction(tile, axis.tile)
    for place in (*axis.starts, *[axis.size] * (axis.size >= axis.tile)):
        if not tile or (place * scale).denominator > 1:
            raise RuntimeError(
                f"{OP}: {describe}. Expected each tile to start on a whole cell of the result, but "
                f"cell {place} would lie at {float(place * scale):g}"
            )
    return _Axis(ceil(axis.size * scale), tile, [int(at * scale) for at in axis.starts], axis.mode)


@dataclass
class _OpenStrip:
    totals: Tensor
    cover: Tensor | None  # the sum of each cell's weights, where that is not known beforehand
    tiles_left: int


class _Strips:
    """Takes the results in the order of their tiles, and writes each strip once it is whole."""

    def __init__(
        self, axes: Sequence[_Axis], blend: Blend, first: Tensor, shape: Shape, out: Array | None
    ) -> None:
        self.blend, self.rest = blend, shape[3:]
        self.out: Any = zeros(shape, first.new_zeros(())) if out is None else out
        self.dtype = (self.out if isinstance(self.out, Tensor) else from_array(self.out[:0])).dtype
        self.sums_in_out = out is None and blend.adds and blend.dtype(first) == first.dtype
        self.weights = blend.of_cells(first, "fn's tiles")
        self.pieces = [[*map(axis.pieces, axis.starts)] for axis in axes]
        rows = [cells for pieces in self.pieces[0] for cells, _ in pieces]
        edges = sorted({edge for cells in rows for edge in (cells.start, cells.stop)})
        self.rows = [
            [part for piece in each for part in _cut(piece, edges)] for each in self.pieces[0]
        ]
        self.tiles = Counter([strip for row in self.rows for strip, _ in row])  # in rows of tiles
        self.row_tiles = prod(map(len, self.pieces[1:]))
        self.open: dict[range, _OpenStrip] = {}
        self.lines = None
        if isinstance(blend.weights, str):  # then the cover is a product of one line for each dim
            down, *rest = [_cover(axis, blend.line(axis.tile, first)) for axis in axes]
            self.lines = down.view(-1, *[1] * len(rest)), outer_product([down.new_ones(1), *rest])

    def add(self, image: int, numbers: Shape, tile: Tensor) -> None:
        if self.sums_in_out and (tile.requires_grad or self.weights.requires_grad):
            # Autograd would copy the whole result for each tile that was added to a view of it.
            self.sums_in_out = False
            for each in self.open.values():
                each.totals = each.totals.clone()
        inner = [pieces[n] for pieces, n in zip(self.pieces[1:], numbers[1:], strict=True)]
        for strip, rows in self.rows[numbers[0]]:
            if strip not in self.open:
                size = len(strip), *self.rest
                cover = None if self.lines else self.weights.new_zeros(size)
                totals = (
                    self.out[image, :, strip.start : strip.stop]
                    if self.sums_in_out
                    else self.blend.start((len(tile), *size), tile)
                )
                self.open[strip] = _OpenStrip(totals, cover, self.tiles[strip] * self.row_tiles)
            state = self.open[strip]
            for pieces in product(*inner):
                there: Any = ..., *[x for x, _ in pieces]
                own: Any = ..., rows, *[x for _, x in pieces]
                self.blend.add(state.totals[there], tile[own], weights := self.weights[own])
                if state.cover is not None:
                    state.cover[there].add_(weights)
            state.tiles_left -= 1
            if not state.tiles_left:
                del self.open[strip]
                self._write(image, slice(strip.start, strip.stop), state.totals, state.cover)

    def _write(self, image: int, rows: slice, totals: Tensor, cover: Tensor | None) -> None:
        if self.lines and self.blend.reduce == "mean":
            down, across = self.lines[0][rows], self.lines[1]
            if totals.dtype == torch.int64:
                cover = down * across
            else:
                totals.div_(down).div_(across)
        if cover is not None:
            totals = self.blend.finished(totals, cover, self.dtype)
        totals = rounded(totals, self.dtype)
        is_tensor = isinstance(self.out, Tensor)
        self.out[image, :, rows] = totals if is_tensor else totals.to(self.dtype).numpy(force=True)


def _cut(piece: _Piece, edges: Sequence[int]) -> Iterator[tuple[range, slice]]:
    """The strips that a piece lies on, each with its rows of the tile."""
    cells, own = piece
    shift = own.start - cells.start
    inside = edges[bisect_left(edges, cells.start) : bisect_left(edges, cells.stop) + 1]
    for low, high in pairwise(inside):
        yield range(low, high), slice(low + shift, high + shift)


def _cover(axis: _Axis, line: Tensor) -> Tensor:
    cover = line.new_zeros(axis.size)
    for start in axis.starts:
        for cells, own in axis.pieces(start):
            cover[cells] += line[own]
    return cover


def _checked_axes(input: Any, tile_size: Any, overlap: Any, padding_mode: Any) -> list[_Axis]:
    if not isinstance(input, (Tensor, numpy.ndarray)):
        raise arguments.bad_type(OP, "input", "a Tensor or a NumPy array", input)
    if not 1 <= (rank := input.ndim - 2) <= 3 or 0 in input.shape:
        raise RuntimeError(
            f"{OP}: expected input to be (N, C, *size) with 1 to 3 dims in size, and not empty, "
            f"but got shape {tuple(input.shape)}"
        )
    tiles = arguments.per_dim(OP, "tile_size", tile_size, rank)
    overlaps = arguments.per_dim(OP, "overlap", overlap, rank)
    modes = arguments.modes(OP, "padding_mode", padding_mode, rank)
    return [*map(_axis, input.shape[2:], tiles, overlaps, modes)]


def _addresses(x: Array) -> numpy.ndarray:
    """An array that lies where `x` does. It may be on another device, so it must not be read."""
    if isinstance(x, numpy.ndarray):
        return x
    strides = tuple(step * x.itemsize for step in x.stride())
    cells = {"shape": tuple(x.shape), "strides": strides, "typestr": f"|V{x.itemsize}"}
    interface = {"version": 3, "data": (x.data_ptr(), True), **cells}
    return numpy.asarray(SimpleNamespace(__array_interface__=interface))


def _check_out(out: Any, input: Array) -> None:
    if not isinstance(out, (Tensor, numpy.ndarray)):
        raise arguments.bad_type(OP, "out", "a Tensor or a NumPy array", out)
    if isinstance(out, numpy.ndarray) and not out.flags.writeable:
        raise RuntimeError(f"{OP}: expected out to be writable")
    if any(isinstance(x, Tensor) and not x.data_ptr() for x in (out, input)):
        return
    # A strip is written once its own rows have been read for the last time, but no others.
    both = _addresses(out), _addresses(input)
    places = {(x.ctypes.data, x.strides, x.shape[2:]) for x in both}
    effort: Any = 10_000  # past it, NumPy says that they may
    if len(places) > 1 and numpy.may_share_memory(*both, max_work=effort):
        raise RuntimeError(f"{OP}: expected out to be input itself, or not to overlap it")


def _describe(starts: Shape, image: int, given: Tensor, got: Any) -> str:
    result = tuple(got.shape) if isinstance(got, Tensor) else f"a {type(got).__name__}"
    return (
        f"for the tile at {starts} of image {image}, fn took {tuple(given.shape)} and gave {result}"
    )


def map_tiles(
    fn: Callable[[Tensor], Tensor],
    input: Array,
    tile_size: IntOrInts,
    overlap: IntOrInts = 0,
    *,
    batch_size: int = 1,
    weights: str | Tensor = "constant",
    reduce: str = "mean",
    padding_mode: ModeOrModes = "zeros",
    out: Array | None = None,
    progress: bool = False,
) -> Any:
    """Run `fn` over overlapping tiles of an `(N, C, *size)` input, and merge its results.

    Args:
        fn: takes a batch of tiles. It may change their channels and dtype, and scale their size.
        input: a tensor or a NumPy array, such as a memmap.
        overlap: in cells. The last tile of a dim is moved inward, to end at the edge.
        weights: `"constant"`, `"gaussian"`, `"linear"`, or a tensor of the size of `fn`'s tiles.
        reduce: `"mean"`, `"sum"`, `"max"` or `"min"`. The last two ignore the weights.
        padding_mode: pads a dim that is shorter than a tile. Tiles come round a `"circular"` dim.
        out: a tensor or an array to fill and return, in place of a new tensor.
        progress: whether to draw a bar, which needs tqdm.
    """
    if not callable(fn):
        raise arguments.bad_type(OP, "fn", "callable", fn)
    axes, blend = _checked_axes(input, tile_size, overlap, padding_mode), Blend(OP, weights, reduce)
    if (batch_size := arguments.integer(OP, "batch_size", batch_size)) < 1:
        raise RuntimeError(f"{OP}: expected batch_size to be at least 1, but got {batch_size}")
    if out is not None:
        _check_out(out, input)
    counts = len(input), *[len(axis.starts) for axis in axes]
    places, strips, kind = product(*map(range, counts)), None, None
    with _bar(prod(counts)) if progress else nullcontext() as bar:
        while batch := [*islice(places, batch_size)]:
            starts = [
                tuple([a.starts[n] for a, n in zip(axes, at[1:], strict=True)]) for at in batch
            ]
            tiles = (_read(input, axes, at[0], s) for at, s in zip(batch, starts, strict=True))
            # The CPU's autocast refuses to join float16 tensors.
            given = without_autocast(lambda tiles: torch.stack([*tiles]), tiles)
            got: Any = fn(given)
            what = _describe(starts[0], batch[0][0], given, got)
            if not isinstance(got, Tensor):
                raise TypeError(f"{OP}: {what}. Expected a Tensor")
            if got.dim() != given.dim() or len(got) != len(batch):
                raise RuntimeError(f"{OP}: {what}. Expected as many tiles, of as many dims")
            if strips is None:
                kind = tuple(got.shape[1:]), got.dtype, got.device
                scaled = [_scaled(a, n, what) for a, n in zip(axes, got.shape[2:], strict=True)]
                shape = len(input), got.shape[1], *[axis.size for axis in scaled]
                if out is not None and tuple(out.shape) != shape:
                    raise RuntimeError(
                        f"{OP}: {what}. Expected out to be {shape}, but got {tuple(out.shape)}"
                    )
                strips = _Strips(scaled, blend, got, shape, out)
                out = strips.out
            if (tuple(got.shape[1:]), got.dtype, got.device) != kind:
                raise RuntimeError(
                    f"{OP}: {what}, in {got.dtype}. Expected each tile to be like the first: {kind}"
                )
            del given
            for at, tile in zip(batch, got.unbind(), strict=True):
                strips.add(at[0], at[1:], tile)
            del got, tile  # so that the next batch takes their memory, which is in the cache
            if bar is not None:
                bar.update(len(batch))
    return out


def _bar(tiles: int) -> Any:
    from tqdm.auto import tqdm  # type: ignore[import-untyped]

    return tqdm(total=tiles, unit="tile")
