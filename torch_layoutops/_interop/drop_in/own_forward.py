"""Gives boundary modes to a conv whose `forward` is not torch's own, or raises.

Such code is watched as it runs, and its convs and pads are replaced. It must then be seen to
convolve, to pad for that in no other way, and to do so at once: what it leaves to a checkpoint or
to a custom autograd function would run again, unwatched, during backward. `given_modes.py` shuts
the other ways around the watch, which are TorchScript and a load without this package.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter
from torch.overrides import TorchFunctionMode

from ..._api import arguments, stock_calls
from ..._api.convs import conv, conv_transpose, halos
from ..._api.local_convs import CONVS, TRANSPOSED_CONVS, is_sharded
from ..._compat import saved_hooks
from ..._compat.autograd import forward_grad_enabled
from ..._compat.compilers import builtin_pad, show_pads_to_traced_modes
from ..._geometry.modes import Modes
from ..._ops import pad as pad_ops
from . import layers

_STOCK_PAD = stock_calls.as_torch_wrote_it(F, "pad", F.__name__)
_BARE_CONVS = torch.convolution, torch.ops.aten.convolution, torch.ops.aten.convolution.default


def _autograd_state() -> Any:
    """A checkpoint changes the hooks, and a custom function switches forward-mode AD off.

    Dynamo puts both in its graph, with our modes inside them.
    """
    return None if is_dynamo_compiling() else (saved_hooks.innermost(), forward_grad_enabled())


class _Watch(TorchFunctionMode):
    def __init__(self, module: Any, modes: Modes, input: Any) -> None:
        super().__init__()
        self.name, self.padding_mode, self.modes = type(module).__name__, module.padding_mode, modes
        # The input's, and those of its pads. A tensor of another shape may not be an image at all.
        self.shapes = [input.shape] if isinstance(input, Tensor) else []
        self.state = _autograd_state() if torch.is_grad_enabled() else None
        self.has_padded = self.has_convolved = False
        self.uncropped: Any = None  # the shape of a transposed conv's result

    def refusal(self, deed: str) -> RuntimeError:
        return RuntimeError(
            f"convert(padding_mode=) cannot follow {self.name}: its forward {deed}. Call lo.conv "
            "or lo.pad there, and convert the rest of the model without it."
        )

    def __torch_function__(
        self, called: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        named = kwargs or {}
        if any(called is each for each in CONVS):
            return self._conv(called, conv, *args, **named)
        if any(called is each for each in TRANSPOSED_CONVS):
            out = self._conv(called, conv_transpose, *args, **named)
            self.uncropped = out.shape if isinstance(out, Tensor) else None
            return out
        if called is _STOCK_PAD or called is F.pad or called is builtin_pad:
            return self._pad(called, *args, **named)
        if called is pad_ops.pad.overload or called is pad_ops.circular_pad.overload:
            self.has_padded = True
        elif called is pad_ops.pad_backward.overload:
            self.uncropped = None
        elif any(called is each for each in _BARE_CONVS):  # compiled code calls these too
            self.has_convolved = True
            if self._needs_modes(args[4] if len(args) > 4 else named["padding"]):
                raise self.refusal("pads in torch.convolution")
        return called(*args, **named)

    def _require_not_deferred(self) -> None:
        if self.state is not None and _autograd_state() not in (None, self.state):
            raise self.refusal("pads inside a checkpoint or a custom autograd function")

    def _conv(
        self,
        stock: Callable[..., Tensor],
        ours: Callable[..., Tensor],
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        *rest: Any,
        **named: Any,
    ) -> Tensor:
        given, self.has_convolved = (input, weight, bias, stride, padding, *rest), True
        rank = 1 + [stock is each for each in (*CONVS, *TRANSPOSED_CONVS)].index(True) % 3
        sides = arguments.conv_sides(self.name, padding, rank) or ((1, 1),) * rank  # for "same"
        amounts = [before + after for before, after in sides]
        if isinstance(input, Parameter):  # two kernels are being merged
            return stock(*given, **named)
        # Under a trace our own pads go by unseen.
        if self.shapes and not (self.has_padded or torch.jit.is_tracing()):
            # The Dynamo of torch 2.7 takes even `strict=False` as strict.
            dims = zip(input.shape[::-1], self.shapes[0][::-1], weight.shape[:1:-1])  # noqa: B905
            grown = [n > before and taps > 1 for n, before, taps in dims][::-1]
            unpadded = [g and not n for g, n in zip(grown, amounts)]  # noqa: B905
            if self._needs_modes(unpadded) and input.numel() != self.shapes[0].numel():
                raise self.refusal("enlarges its input by other means than F.pad")
        if not self._needs_modes(amounts):
            return (ours if is_sharded(input) else stock)(*given, **named)
        if len(modes := self._modes_for(rank)) != rank:
            raise self.refusal(f"runs a conv of {rank} dims, but it has {len(modes)} modes")
        self._require_not_deferred()
        return ours(*given, **named, padding_mode=modes)

    def _modes_for(self, rank: int) -> Modes:
        return self.modes[:1] * rank if len(set(self.modes)) == 1 else self.modes

    def _needs_modes(self, amounts: Sequence[Any]) -> bool:
        """Whether this much padding on each dim would put zeros where another mode belongs."""
        modes = self._modes_for(len(amounts))
        fits = len(modes) == len(amounts)
        return any(n and not (fits and modes[i] == "constant") for i, n in enumerate(amounts))

    def _is_image(self, x: Any) -> bool:
        """Whether it has the input's size wherever the modes matter."""
        dims = [i - len(self.modes) for i, mode in enumerate(self.modes) if mode != "constant"]
        alike = [shape for shape in self.shapes if len(shape) == x.dim()]
        return any(all(x.shape[d] == shape[d] for d in dims) for shape in alike)

    def _pad(
        self, stock: Any, input: Any, pad: Any, mode: Any = "constant", value: Any = None
    ) -> Tensor:
        adds_none = all(side <= 0 for side in pad[: 2 * len(self.modes)])
        stock_runs = mode in ("constant", "circular", *stock_calls.EDGE_MODES)
        if stock_runs and (adds_none or isinstance(input, Parameter)):
            return stock(input, pad, mode, value)
        if mode == self.padding_mode and stock_runs:
            out = stock(input, pad, mode, value)
        elif mode == self.padding_mode or self._is_image(input):
            if stock_runs:  # or else it cannot run unwatched
                self._require_not_deferred()
            own_mode = mode if stock_runs else "constant"
            run = partial(
                layers.padded, sides=pad, modes=self.modes, own_mode=own_mode, value=value
            )
            rank = max(len(pad) // 2, len(self.modes))
            out = halos().on_whole_images(run, input, rank) if is_sharded(input) else run(input)
        else:
            raise self.refusal("pads a tensor that does not have its input's shape")
        self.has_padded = True
        self.shapes += [out.shape] if isinstance(out, Tensor) else []
        return out


def run(module: Any, modes: Modes, kernel: list[int], forward: Any, args: Any, kwargs: Any) -> Any:
    tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
    watch = _Watch(module, modes, tensors[0] if tensors else None)
    if is_dynamo_compiling():
        show_pads_to_traced_modes()
    with watch:
        out = forward(*args, **kwargs)
    if not watch.has_convolved and max(kernel) > 1:
        raise watch.refusal("calls neither F.convNd nor F.conv_transposeNd")
    if watch.uncropped is not None and isinstance(out, Tensor):
        sizes = zip(out.shape[-len(modes) :], watch.uncropped[-len(modes) :])  # noqa: B905
        if any(n < m for n, m in sizes):
            raise watch.refusal("crops the result of a transposed conv by itself")
    return out
