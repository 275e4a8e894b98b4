"""Modules for the ops. Each twin is a subclass of its namesake in torch.nn, with our options."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

# Not torch.nn's names, which programs rebind, even to functions.
from torch.nn.modules import fold as stock_folds
from torch.nn.modules import padding as stock_pads

from ._api import arguments
from ._api import pixels as _pixels
from ._api.arguments import IntOrInts, ModeOrModes, WindowPadding
from ._api.boundaries import widened
from ._api.conv_modules import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
)
from ._api.functions import fold, pad, transdata, unfold
from ._api.pixels import require_planes
from ._api.twin import Twin, pad_order, window_sides
from ._backends.aten.integers import limbs, rounded_mean
from ._geometry.frames import format_of, planes_of
from ._ops.tracing import MEMORY_FORMATS

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Fold",
    "FromPixels",
    "TransData",
    "Unfold",
]


class _Sliding(Twin):
    padding_mode = "zeros"  # for the pickles of format version 1

    def _settle_modes(self, rank: int) -> None:
        modes = arguments.modes("padding", "padding_mode", self.padding_mode, rank)
        self._modes = list(modes[::-1])
        self._pads = any(mode != "constant" for mode in self._modes)


class Fold(_Sliding, stock_folds.Fold):
    """`fold` as a module: `(N, C*K, L)` to `(N, C, *output_size)`, in 1 to 3 spatial dims."""

    def __init__(
        self,
        output_size: IntOrInts,
        kernel_size: IntOrInts,
        dilation: IntOrInts = 1,
        padding: WindowPadding = 0,
        stride: IntOrInts = 1,
        *,
        reduce: str = "sum",
        layout: str = "ncl",
        padding_mode: ModeOrModes = "zeros",
    ) -> None:
        super().__init__(output_size, kernel_size, dilation, padding, stride)  # type: ignore[arg-type]
        self.reduce = reduce
        self.layout = layout
        self.padding_mode = padding_mode  # type: ignore[assignment]

    def __prepare_scriptable__(self) -> "Fold":
        names = ("output_size", "kernel_size", "dilation", "stride")
        (size, *window), sides = arguments.window_lists(
            "fold", self.padding, **{name: getattr(self, name) for name in names}
        )
        self._settle_modes(len(size))
        sides = sides or window_sides(size, window)
        self._lists = [size, *window, sides]
        self._pad = list(arguments.pad_order(sides, len(size)))
        self._reduce, self._layout = self.reduce.lower(), self.layout.lower()
        return self

    def _scripted_sums(self, columns: Tensor) -> Tensor:
        """Fold onto the padded image, then add the padding to its sources, as `fold` does."""
        size, kernel, dilation, stride, _ = self._lists
        padded = [n + self._pad[-2 - 2 * i] + self._pad[-1 - 2 * i] for i, n in enumerate(size)]
        window = kernel, dilation, [0] * len(size), stride, "sum", self._layout
        sums = torch.ops.layoutops.col2im(widened(columns), padded, *window)
        return torch.ops.layoutops.pad_backward(sums, self._pad, self._modes)

    def _scripted_mean(self, columns: Tensor) -> Tensor:
        ones = columns.new_ones([1]).expand_as(columns)
        if columns.is_floating_point() or columns.is_complex():
            cover = self._scripted_sums(ones.real).clamp(min=1)
            return (self._scripted_sums(columns) / cover).to(columns.dtype)
        sums = [self._scripted_sums(limb) for limb in limbs(columns)]
        return rounded_mean(sums, self._scripted_sums(ones.long()).clamp(min=1), columns)

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            if self._pads and self._reduce == "mean":
                return self._scripted_mean(input)
            if self._pads and self._reduce == "sum":
                return self._scripted_sums(input).to(input.dtype)
            size, kernel, dilation, stride, sides = self._lists
            return torch.ops.layoutops.col2im(
                input, size, kernel, dilation, sides, stride, self._reduce, self._layout
            )
        window = self.output_size, self.kernel_size, self.dilation, self.padding, self.stride
        return fold(
            input, *window, reduce=self.reduce, layout=self.layout, padding_mode=self.padding_mode
        )

    def extra_repr(self) -> str:
        return super().extra_repr() + self._changed(
            reduce="sum", layout="ncl", padding_mode="zeros"
        )


class Unfold(_Sliding, stock_folds.Unfold):
    """`unfold` as a module: `(N, C, *size)` to `(N, C*K, L)`, in 1 to 3 spatial dims."""

    def __init__(
        self,
        kernel_size: IntOrInts,
        dilation: IntOrInts = 1,
        padding: WindowPadding = 0,
        stride: IntOrInts = 1,
        *,
        layout: str = "ncl",
        padding_mode: ModeOrModes = "zeros",
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)  # type: ignore[arg-type]
        self.layout = layout
        self.padding_mode = padding_mode  # type: ignore[assignment]

    def __prepare_scriptable__(self) -> "Unfold":
        names = ("kernel_size", "dilation", "stride")
        window, sides = arguments.window_lists(
            "unfold", self.padding, **{name: getattr(self, name) for name in names}
        )
        self._settle_modes(rank := len(window[0]))
        self._lists = (
            [*window, pad_order(list(arguments.pad_order(sides, rank)))] if sides else window
        )
        self._layout = self.layout.lower()
        return self

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            lists = self._lists
            sides = window_sides(list(input.shape), lists)
            if self._pads:
                input = torch.ops.layoutops.pad(input, pad_order(sides), self._modes)
                sides = [0] * len(self._modes)
            return torch.ops.layoutops.im2col(
                input, lists[0], lists[1], sides, lists[2], "sum", self._layout
            )
        window = self.kernel_size, self.dilation, self.padding, self.stride
        return unfold(input, *window, layout=self.layout, padding_mode=self.padding_mode)

    def extra_repr(self) -> str:
        return super().extra_repr() + self._changed(layout="ncl", padding_mode="zeros")


class _CircularPad(Twin):
    if TYPE_CHECKING:  # the stock base has these; TorchScript would read the annotations
        padding: Any

    def __init__(
        self,
        padding: int | Sequence[int],
        *,
        mode: str | Sequence[str] = "circular",
        value: float | None = None,
        memory_format: torch.memory_format = torch.contiguous_format,
    ) -> None:
        super().__init__(padding)
        name = type(self).__name__
        if arguments.modes(name, "mode", mode, None) != ("circular",) and isinstance(mode, str):
            raise RuntimeError(
                f"{name}: expected mode to be 'circular', or one for each dim, but got {mode!r}"
            )
        self.mode = mode
        self.value = value
        self.memory_format = memory_format or torch.contiguous_format

    def __getstate__(self) -> dict[str, Any]:
        """torch.save's protocol cannot hold a memory format, so its name stands in."""
        name = str(self.memory_format).removeprefix("torch.")
        return super().__getstate__() | {"memory_format": name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.memory_format = getattr(torch, str(self.memory_format).removeprefix("torch."))

    def __prepare_scriptable__(self) -> "_CircularPad":
        self._pad = arguments.integers("pad", "pad", self.padding)
        self._modes = list(arguments.modes("pad", "mode", self.mode, len(self._pad) // 2))
        self._fill = arguments.fill_value(self.value)
        self._format = MEMORY_FORMATS.index(self.memory_format)
        return self

    def _require_rank(self, input: Tensor) -> None:
        rank = len(self.padding) // 2
        if input.dim() != rank + 1 and input.dim() != rank + 2:
            raise ValueError(
                f"expected {rank + 1}D or {rank + 2}D input (got {input.dim()}D input)"
            )

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            self._require_rank(input)
            return torch.ops.layoutops.pad(input, self._pad, self._modes, self._fill, self._format)
        if isinstance(input, Tensor):  # an fx proxy has no rank
            self._require_rank(input)
        return pad(input, self.padding, self.mode, self.value, memory_format=self.memory_format)

    def extra_repr(self) -> str:
        defaults = {"mode": "circular", "value": None, "memory_format": torch.contiguous_format}
        return super().extra_repr() + self._changed(**defaults)


class CircularPad1d(_CircularPad, stock_pads.CircularPad1d):
    """Wrap the last dim of `(N, C, W)` or `(C, W)`. The options are `pad`'s."""


class CircularPad2d(_CircularPad, stock_pads.CircularPad2d):
    """Wrap the last two dims of `(N, C, H, W)` or `(C, H, W)`. The options are `pad`'s."""


class CircularPad3d(_CircularPad, stock_pads.CircularPad3d):
    """Wrap the last three dims of `(N, C, D, H, W)` or `(C, D, H, W)`. The options are `pad`'s."""


class TransData(Twin):
    """`transdata` as a module: moves its input from layout `src` to layout `dst`."""

    def __init__(
        self,
        src: str | int,
        dst: str | int,
        *,
        shape: Sequence[int] | None = None,
        groups: int = 1,
        c0: int | None = None,
        group_layout: str = "stacked",
    ) -> None:
        super().__init__()
        self.src = src
        self.dst = dst
        self.shape = shape
        self.groups = groups
        self.c0 = c0
        self.group_layout = group_layout

    def __prepare_scriptable__(self) -> "TransData":
        self._src, c0 = arguments.format_name("src", self.src, self.c0)
        self._dst, self._c0 = arguments.format_name("dst", self.dst, c0)
        self._groups = arguments.integer("transdata", "groups", self.groups)
        self._group_layout, shape = self.group_layout.lower(), self.shape
        self._shape = None if shape is None else arguments.integers("transdata", "shape", shape)
        return self

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return torch.ops.layoutops.transdata(
                input, self._src, self._dst, self._shape, self._groups, self._c0, self._group_layout
            )
        return transdata(
            input,
            self.src,
            self.dst,
            shape=self.shape,
            groups=self.groups,
            c0=self.c0,
            group_layout=self.group_layout,
        )

    def extra_repr(self) -> str:
        changed = self._changed(shape=None, groups=1, c0=None, group_layout="stacked")
        return f"{self.src!r}, {self.dst!r}{changed}"


class FromPixels(Twin):
    """`from_pixels` as a module. It holds no tensor, so `.half()` does not change its `dtype`."""

    size, antialias = None, False  # for the pickles of format version 2

    def __init__(
        self,
        pixels: str,
        dst: str = "NCHW",
        *,
        dtype: torch.dtype = torch.float32,
        mean: _pixels.FloatOrFloats = 0.0,
        scale: _pixels.FloatOrFloats = 1.0,
        order: str = "RGB",
        matrix: str = "bt601",
        pad: Sequence[int] | None = None,
        mode: ModeOrModes = "constant",
        value: _pixels.FloatOrFloats | None = None,
        c0: int | None = None,
        size: IntOrInts | None = None,
        antialias: bool = False,
    ) -> None:
        super().__init__()
        self.pixels, self.dst, self.dtype = pixels, dst, dtype
        self.order, self.matrix = order, matrix
        self.mean = arguments.reals("FromPixels", "mean", mean)
        self.scale = arguments.reals("FromPixels", "scale", scale)
        self.pad, self.mode, self.value, self.c0 = pad, mode, value, c0
        self.size, self.antialias = size, antialias

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PIXEL_OPTIONS}

    def __prepare_scriptable__(self) -> "FromPixels":
        args = _pixels.planes_arguments(self.dst, *self._options().values())
        self._mean, self._scale, self._pad, self._modes, self._fills = (
            list(args[i]) for i in (2, 3, 6, 7, 8)
        )
        if not self._pad:  # TorchScript cannot tell an empty list's type
            self._pad, self._modes = [0, 0], ["constant"]
        self._c0, self._size, self._antialias = args[9], args[10] and list(args[10]), args[11]
        self._pixels = self.pixels.upper()
        self._colours, self._storage, self._depth, places, self._source = format_of(self._pixels)
        self._places = list(places)
        self._by_planes = _pixels.needs_planes(self.pixels, self.value, self.size)
        return self

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            require_planes(list(input.shape), self._pixels)
            head = self.dst, self.dtype, self._mean, self._scale, self.order, self.matrix
            if not self._by_planes:
                border = self._pad, self._modes, self._fills[0], self._c0
                return torch.ops.layoutops.from_pixels(input, self.pixels, *head, *border)
            if input.dtype != self._source:
                raise RuntimeError("from_pixels: expected images to be uint8, or uint16 for P010")
            a, b, c = planes_of(input, self._pixels, self._storage, self._depth, self._places)
            tail = self._pad, self._modes, self._fills, self._c0, self._size, self._antialias
            return torch.ops.layoutops.from_planes(a, b, c, self._colours, *head, *tail)
        return self._unscripted(input)

    @torch.jit.unused
    def _unscripted(self, input: Tensor) -> Tensor:
        return _pixels.from_pixels(input, self.pixels, self.dst, **self._options())

    def extra_repr(self) -> str:
        defaults = _PIXEL_OPTIONS | {"mean": (0.0,), "scale": (1.0,)}
        return f"{self.pixels!r}, {self.dst!r}{self._changed(**defaults)}"


_PIXEL_OPTIONS = dict(_pixels.from_pixels.__kwdefaults__ or {})

for _name in __all__:  # a pickle names a class by its module, and ours may move
    globals()[_name].__module__ = __name__
