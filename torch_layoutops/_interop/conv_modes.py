"""`convert(padding_mode=)`: gives a model's convs other boundaries.

The modes go in each module's own `padding_mode`. So wherever our overrides do not reach, as in
TorchScript or in a process without this package, stock either does the same or raises.
"""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch.nn import Module
from torch.nn.modules import conv as convs  # programs rebind torch.nn's names
from torch.overrides import TorchFunctionMode

from .. import _arguments as arguments
from .._arguments import ModeOrModes
from .._conv import CONVS, TRANSPOSED_CONVS, conv, conv_transpose, transposed_by
from .._functional import pad
from .._geometry.padding import Modes, forward_padding
from .._twin import Twin
from . import drop_in

CONV_KINDS = convs.Conv1d, convs.Conv2d, convs.Conv3d
TRANSPOSED_KINDS = convs.ConvTranspose1d, convs.ConvTranspose2d, convs.ConvTranspose3d
OWN_MODE = "_layoutops_own_padding_mode"  # the attribute that `revert` restores it from
_STOCK_PAD = drop_in.as_torch_wrote_it(F, "pad", F.__name__)


class _WithModes(TorchFunctionMode):
    """Code that is not torch's passes its padding straight to a conv, or its mode to `F.pad`."""

    def __init__(self, mode: str | Modes, rank: int) -> None:
        super().__init__()
        self.mode, self.rank = mode, rank

    def __torch_function__(
        self, called: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        named = kwargs or {}
        if called is CONVS[self.rank - 1]:
            return conv(*args, **named, padding_mode=self.mode)
        if called is TRANSPOSED_CONVS[self.rank - 1]:
            return conv_transpose(*args, **named, padding_mode=self.mode)
        if called is _STOCK_PAD and named.get("mode") == self.mode:
            return pad(
                args[0], args[1], self.mode if isinstance(self.mode, str) else self.mode[::-1]
            )
        return called(*args, **named)


def _forward_in_modes(kind: Any) -> dict[str, Callable[..., Any]]:
    names = ("forward", "_conv_forward") if kind in CONV_KINDS else ("forward",)
    stock = [drop_in.as_torch_wrote_it(kind, name, kind.__module__) for name in names]

    def run(module: Any, *args: Any, **kwargs: Any) -> Any:
        method = type(module).forward
        if module.padding_mode == "zeros":
            return method(module, *args, **kwargs)
        if not all(getattr(type(module), n) is f for n, f in zip(names, stock, strict=True)):
            with _WithModes(module.padding_mode, len(module.kernel_size)):
                return method(module, *args, **kwargs)
        return (method if kind in CONV_KINDS else transposed_by)(module, *args, **kwargs)

    return {"forward": run}


IN_MODES: dict[type, Any] = {
    kind: _forward_in_modes(kind) for kind in (*CONV_KINDS, *TRANSPOSED_KINDS)
}


def _is_padded(module: Any) -> bool:
    sides: Any = (
        module.padding if isinstance(module, Twin) else module._reversed_padding_repeated_twice
    )
    return any(sides)  # "same" counts


def give_modes(model: Module, padding_mode: ModeOrModes) -> None:
    every = isinstance(padding_mode, str)
    modes = arguments.modes("convert", "padding_mode", padding_mode, None)
    if not 1 <= len(modes) <= 3:
        raise RuntimeError(
            f"convert: expected padding_mode to have 1 to 3 entries, but got {modes}"
        )
    forward_padding("convert", (2,) * len(modes), (0, 0) * len(modes), modes[::-1])  # for a pole
    module: Any
    for module in model.modules():
        is_conv = isinstance(module, (*CONV_KINDS, *TRANSPOSED_KINDS))
        if is_conv and (every or len(module.kernel_size) == len(modes)) and _is_padded(module):
            vars(module).setdefault(OWN_MODE, module.padding_mode)
            module.padding_mode = arguments.module_modes("convert", modes, None)
