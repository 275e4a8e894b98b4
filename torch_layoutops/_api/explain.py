"""`explain`: which code a call would run, and why."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from .. import _backends
from .._backends import cpu
from .._backends.cpu.strategies import STRATEGIES, attempts
from .._geometry.tasks import Task
from .._ops.registration import OPS, frozen
from . import arguments, functions
from . import pixels as _pixels
from .twin import Twin

_FUNCTIONS = ("fold", "unfold", "circular_pad", "pad", "transdata", "confusion_transpose")
_NAMES = {
    **{op.name: op.overload for op in OPS},
    **{name: getattr(functions, name) for name in _FUNCTIONS},
    "col2im": functions.fold,
    "from_pixels": _pixels.from_pixels,
    "im2col": functions.unfold,
}


@dataclass(frozen=True)
class Explanation:
    """For people to read. The names of strategies, and all else here, may change in any release."""

    op: str
    backend: str  # as `backend_for`, or "stock"
    strategy: str
    reason: str
    passed_over: dict[str, str] = field(default_factory=dict)  # earlier strategies, and why
    plain_calls: int = 0  # the first calls on this shape, which run a plain plan instead
    plan: str = ""

    def __str__(self) -> str:
        lines = [f"{self.op} on the {self.backend} back end runs {self.strategy}: {self.reason}."]
        lines += [f"  Not {name}: {why}." for name, why in self.passed_over.items()]
        if self.plain_calls:
            lines.append(
                f"  About the first {self.plain_calls} calls on this shape run a plain plan."
            )
        return "\n".join(lines)


class _Reached(Exception):
    """Holds the first of our ops that a function calls, its tensor and its arguments."""


class _UntilOurOp(torch.overrides.TorchFunctionMode):
    def __torch_function__(
        self, called: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        for op in OPS:
            if called in (op.overload, op.overload.overloadpacket):
                (x, *given), named = args, kwargs or {}
                # The schema and the op check the call, and that its result's size fits.
                called(
                    torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta"),
                    *given,
                    **named,
                )
                rest = op.overload._schema.arguments[len(args) :]
                given += [named.get(each.name, each.default_value) for each in rest]
                raise _Reached(op, x, frozen(tuple(given)))
        return called(*args, **(kwargs or {}))


def _on_cpu(name: str, task: Task, x: Tensor) -> Explanation:
    job, plain = cpu.job_for(task, x), STRATEGIES[task.function][-1]
    calls = 0 if plain.plan(job) is None else cpu.earning_call(job) - 1
    passed_over: dict[str, str] = {}
    for strategy, found in attempts(task.function, job):
        if not isinstance(found, str):
            details = passed_over, calls * (strategy is not plain), str(found)
            return Explanation(
                name, "cpu", strategy.name, f"it applies when {strategy.when}", *details
            )
        passed_over[strategy.name] = found
    return Explanation(name, "portable", "ATen calls", "no strategy applies", passed_over)


def _explained(name: str, task: Task, x: Tensor) -> Explanation:
    backend, native = _backends.for_device(x.device.type)
    if not task.reads:
        return Explanation(name, backend, "no kernel", "the result reads no input")
    if backend == "cpu" and cpu.has_kernel(x.dtype, task.adds):
        return _on_cpu(name, task, x)
    if backend == "ascend":
        with import_module(".._backends.ascend.runtime", __package__).noting_launches() as launches:
            _backends.prepare(task, x)
        if launches:
            kernels, plan = (
                " and ".join(x.kernel for x in launches),
                "\n".join(map(str, launches)),
            )
            return Explanation(
                name, backend, kernels, "its estimated time is the lowest", plan=plan
            )
    lacking = f"for this call in {x.dtype}" if native else f"in use on {x.device.type}"
    return Explanation(name, "portable", "ATen calls", f"there is no kernel {lacking}")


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
        if op.lower() not in _NAMES:
            raise RuntimeError(
                f"explain: expected op to be one of {sorted(_NAMES)}, but got {op!r}"
            )
        op = _NAMES[op.lower()]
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
        ours, x, op_args = reached.args
    else:
        name = getattr(op, "__name__", type(op).__name__)
        return Explanation(name, "stock", "torch's own ops", "it makes no direct call to ours")
    return _explained(ours.name, ours.check(x, *op_args), x)
