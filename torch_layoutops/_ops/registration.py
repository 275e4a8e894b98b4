"""Registers an op so that every torch transform works on it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_exporting

from .._backends.aten import blank
from .._compat.names import (
    constant_to_dynamo,
    dynamo_is_running_an_op,
    hidden_from_dynamo,
    unwatched,
)
from .._geometry.tasks import Task
from .autograd import record_and_redispatch, recorder
from .launches import Args, Call, Op, fast_path, launch_for

LIBRARY = torch.library.Library("layoutops", "DEF")
OPS: list[Op] = []
ON_TRACE: list[Callable[[], None]] = []  # see `announce_trace`


def frozen(args: Args) -> Args:
    """With tuples for the dispatcher's lists, so that nobody can change them."""
    return tuple([tuple(arg) if isinstance(arg, list) else arg for arg in args])


@constant_to_dynamo
def announce_trace() -> bool:
    """Tell those who listen that Dynamo or export is tracing one of our calls."""
    for call in ON_TRACE:
        call()
    return True


def _same_call(*args: Any) -> Args:
    return args


def register(schema: str, check: Callable[..., Task], batched: Callable[..., Tensor]) -> Op:
    """Define an op of one tensor, with its kernel and its vmap and fake rules.

    The dispatcher leaves out trailing arguments that have their default, so every rule repeats the
    schema's defaults.

    Args:
        check: from the tensor and the arguments to the task. Sizes may be symbolic.
        batched: the op on a tensor with one more dim in front, which the result keeps.
    """
    # With a flexible layout, Inductor makes no copy to give an input the strides it had in eager.
    name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout))
    op = Op(name, getattr(torch.ops.layoutops, name).default, check)

    def kernel(x: Tensor, *args: Any) -> Tensor:
        if x.layout is not torch.strided or x.is_quantized:
            kind = "a quantized tensor" if x.is_quantized else x.layout
            raise RuntimeError(f"{name}: expected input to be a dense tensor, but got {kind}")
        return launch_for(op, x, frozen(args)).compute(x)

    def fake(x: Tensor, *args: Any) -> Tensor:
        if dynamo_is_running_an_op() or is_exporting():
            announce_trace()
        return check(x, *frozen(args)).run_on(blank, x)

    def vmap(info: Any, in_dims: Args, x: Tensor, *args: Any) -> tuple[Tensor, int]:
        return batched(x.movedim(in_dims[0], 0), *frozen(args)), 0

    LIBRARY.impl(name, hidden_from_dynamo(kernel), "CompositeExplicitAutograd")
    torch.library.register_fake(op.overload, fake, lib=LIBRARY)
    torch.library.register_vmap(op.overload, vmap, lib=LIBRARY)
    OPS.append(op)
    return op


def register_linear(
    schema: str,
    check: Callable[..., Task],
    *,
    adjoint: Callable[..., Call],
    batched: Callable[..., Tensor],
    linear: Callable[..., Args] = _same_call,
) -> Op:
    """As `register`, with backward and forward-mode rules too.

    Args:
        adjoint: from the input's shape and itemsize, then the arguments, to the adjoint's call.
        linear: the arguments of the op's linear part, if the op is affine.
    """
    op = register(schema, check, batched)
    op.record = recorder(op, adjoint, linear)

    def autograd(keys: torch.DispatchKeySet, x: Tensor, *args: Any) -> Tensor:
        if unwatched(x):
            return fast_path(op, x, frozen(args))
        return record_and_redispatch(op, keys, x, frozen(args))

    LIBRARY.impl(op.name, hidden_from_dynamo(autograd), "Autograd", with_keyset=True)
    return op
