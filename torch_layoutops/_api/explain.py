"""`explain`: which code a call would run, and why."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate

from .. import _backends
from .._backends.aten.blank import meta_twin
from .._backends.interface import Explanation
from .._ops.launches import Op
from .._ops.registration import OPS
from .._ops.spec import Args
from . import arguments, functions, products
from . import pixels as _pixels
from .twin import Twin

_FUNCTIONS = ("fold", "unfold", "circular_pad", "pad", "transdata", "confusion_transpose")
_NAMES = {
    **{op.name: op.overload for op in OPS},
    **{name: getattr(functions, name) for name in _FUNCTIONS},
    **{name: getattr(products, name) for name in ("aggregate", "correlate", "splat")},
    "col2im": functions.fold,
    "from_pixels": _pixels.from_pixels,
    "im2col": functions.unfold,
}


class _Reached(Exception):
    """Holds the first of our ops that a function calls, and its arguments."""


def _without_memory(value: Any) -> Any:
    return meta_twin(value) if isinstance(value, Tensor) else value


class _UntilOurOp(torch.overrides.TorchFunctionMode):
    def __torch_function__(
        self, called: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        for op in OPS:
            if called in (op.overload, op.overload.overloadpacket):
                # The schema and the op check the call, and that its result's size fits.
                twins = map_aggregate(args, _without_memory)
                called(*twins, **(kwargs or {}))
                raise _Reached(op, op.bound(args, kwargs or {}))
        return called(*args, **(kwargs or {}))


def _explained(op: Op, given: Args) -> Explanation:
    task, x = op.task(*given), given[0]
    backend, native = _backends.for_device(x.device.type)
    if not task.reads:
        return Explanation(op.name, backend, "no kernel", "the result reads no input")
    if found := _backends.explain(op.name, task, *given[: op.tensor_count]):
        return found
    lacking = f"for this call in {x.dtype}" if native else f"in use on {x.device.type}"
    return Explanation(op.name, "portable", "ATen calls", f"there is no kernel {lacking}")


def explain(op: Callable[..., Any] | str, input: Tensor, *args: Any, **kwargs: Any) -> Explanation:
    """Say which strategy `op(input, *args, **kwargs)` runs, and why. None of our kernels runs.

    `op` is one of this package's functions, a `lo.nn` module, a `torch.ops.layoutops` op, or the
    name of a function or an op. Print the result, or its `plan`.
    """
    arguments.require_type("explain", "input", input, Tensor)
    if input.layout is not torch.strided or input.is_quantized or input.is_nested:
        raise RuntimeError(
            "explain: expected input to be dense, but got a sparse, nested or quantized one"
        )
    if isinstance(op, str):
        op = _NAMES[arguments.choice("explain", "op", op, _NAMES)]
    if not callable(op):
        raise arguments.bad_type("explain", "op", "a function or its name", op)
    owner = getattr(op, "__self__", op)
    if isinstance(owner, torch.nn.Module) and not isinstance(owner, Twin):
        raise TypeError(
            f"explain: expected op to be one function or one lo.nn module, but got the model "
            f"{type(owner).__name__}. To see which of our ops a model runs, profile it: their "
            "names begin with 'layoutops::'."
        )
    try:
        with _UntilOurOp():
            op(input, *args, **kwargs)
    except _Reached as reached:
        return _explained(*reached.args)
    name = getattr(op, "__name__", type(op).__name__)
    return Explanation(name, "stock", "torch's own ops", "it makes no direct call to ours")
