"""The conv modules of `nn`."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.modules import conv as stock_convs  # programs rebind torch.nn's names

from .._compat.modules import OwnConvolution
from . import arguments
from .arguments import IntOrInts, ModeOrModes, WindowPadding
from .convs import conv, transposed_by
from .twin import Twin, pad_order, window_sides


class _Convolving(Twin):
    """The base of our convs. Stock's constructors refuse our paddings, so we set those later."""

    if TYPE_CHECKING:  # the stock base has these; TorchScript would read the annotations
        kernel_size: Any
        stride: Any
        dilation: Any
        output_padding: Any
        groups: int
        weight: Tensor
        bias: Tensor | None

    def _set_boundary(self, padding: Any, padding_mode: Any) -> None:
        op, rank = type(self).__name__, len(self.kernel_size)
        sides = arguments.conv_sides(op, padding, rank)
        self.padding: Any = (
            "same" if sides is None else tuple(a if a == b else (a, b) for a, b in sides)
        )
        self.padding_mode: Any = arguments.module_modes(op, padding_mode, rank)

    def __prepare_scriptable__(self) -> "_Convolving":
        op, rank = type(self).__name__, len(self.kernel_size)
        sides = arguments.conv_sides(op, self.padding, rank)
        names = "kernel_size", "dilation", "stride"
        window = [arguments.per_dim(op, name, getattr(self, name), rank) for name in names]
        self._lists = [*window, [side for pair in sides for side in pair]] if sides else window
        self._modes = list(arguments.modes(op, "padding_mode", self.padding_mode, rank))[::-1]
        return self

    def _scripted_conv(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, extra: list[int] | None
    ) -> Tensor:
        lists, batched = self._lists, x.dim() == weight.dim()
        none = [0] * len(lists[0])
        window = lists[2], none, lists[1], extra is not None, none if extra is None else extra
        out = torch.convolution(x if batched else x[None], weight, bias, *window, self.groups)
        return out if batched else out[0]


class _Conv(OwnConvolution, _Convolving):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrInts,
        stride: IntOrInts = 1,
        padding: WindowPadding = 0,
        dilation: IntOrInts = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: ModeOrModes = "zeros",
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        window = kernel_size, stride, 0, dilation
        super().__init__(in_channels, out_channels, *window, groups, bias, "zeros", device, dtype)
        self._set_boundary(padding, padding_mode)

    def _convolve(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if torch.jit.is_scripting():
            sides = pad_order(window_sides(list(input.shape), self._lists))
            padded = torch.ops.layoutops.pad(input, sides, self._modes, None, torch.preserve_format)
            return self._scripted_conv(padded, weight, bias, None)
        window = self.stride, self.padding, self.dilation
        return conv(input, weight, bias, *window, self.groups, padding_mode=self.padding_mode)


class Conv1d(_Conv, stock_convs.Conv1d):
    """`conv` as a module, with the arguments and the state dict of `torch.nn.Conv1d`."""


class Conv2d(_Conv, stock_convs.Conv2d):
    """`conv` as a module, with the arguments and the state dict of `torch.nn.Conv2d`."""


class Conv3d(_Conv, stock_convs.Conv3d):
    """`conv` as a module, with the arguments and the state dict of `torch.nn.Conv3d`."""


class _ConvTranspose(_Convolving):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrInts,
        stride: IntOrInts = 1,
        padding: WindowPadding = 0,
        output_padding: IntOrInts = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: IntOrInts = 1,
        padding_mode: ModeOrModes = "zeros",
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        window = kernel_size, stride, 0, output_padding
        super().__init__(
            in_channels, out_channels, *window, groups, bias, dilation, "zeros", device, dtype
        )
        self._set_boundary(padding, padding_mode)

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if torch.jit.is_scripting():
            lists, extra = self._lists, list(self.output_padding)
            sides = window_sides(lists[2], lists)
            for i in range(len(extra)):
                n, span = input.shape[i - len(extra)], lists[1][i] * (lists[0][i] - 1) + 1
                least = (n - 1) * lists[2][i] + span - sides[2 * i] - sides[2 * i + 1]
                if output_size is not None:
                    extra[i] = output_size[i - len(extra)] - least
                elif len(lists) == 3:
                    extra[i] = n * lists[2][i] - least
            out = self._scripted_conv(input, self.weight, None, extra)
            out = torch.ops.layoutops.pad_backward(
                out, pad_order(sides), self._modes, torch.preserve_format
            )
            bias = self.bias
            return out if bias is None else out + bias.reshape([-1] + [1] * len(extra))
        return transposed_by(self, input, output_size)


class ConvTranspose1d(_ConvTranspose, stock_convs.ConvTranspose1d):
    """`conv_transpose` as a module, with the arguments and the state dict of its namesake."""


class ConvTranspose2d(_ConvTranspose, stock_convs.ConvTranspose2d):
    """`conv_transpose` as a module, with the arguments and the state dict of its namesake."""


class ConvTranspose3d(_ConvTranspose, stock_convs.ConvTranspose3d):
    """`conv_transpose` as a module, with the arguments and the state dict of its namesake."""
