"""Derivatives of a linear op, of any order, in both modes and under torch.func.

torch.library.register_autograd is not enough: under it torch.func.grad raises and torch.func.jvp
returns zeros. So the autograd kernel is built here, the way torch builds its own.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._compat import names as private
from .._geometry.tasks import Run
from .launches import Args, Call, Op


def recorder(
    op: Op, adjoint: Callable[..., Call], linear: Callable[..., Args]
) -> Callable[[Tensor, Run, Args], Tensor]:
    """Makes `record(x, compute, args)`, which returns `compute(x)` with the op's derivatives."""

    def forward(ctx: Any, x: Tensor, compute: Run, args: Args) -> Tensor:
        out = compute(x)  # first, since it refuses the tensors that have no shape
        ctx.args, ctx.input_meta = args, (x.shape, x.itemsize)
        return out

    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        other, args = adjoint(*ctx.input_meta, *ctx.args)
        return other(grad, *args), None, None

    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        # jvp() runs with forward AD off, which would drop an outer level's tangent.
        with private.set_forward_grad_enabled(True):
            return op.overload(tangent, *linear(*ctx.args))

    # The class's name is what grad_fn and the profiler show.
    return private.single_level_function(f"layoutops_{op.name}", forward, backward, jvp).apply


def record_and_redispatch(op: Op, keys: torch.DispatchKeySet, x: Tensor, args: Args) -> Tensor:
    """Records even if `x` needs no gradient: while tracing, a dual level can be open unseen."""

    def below(x: Tensor) -> Tensor:
        with private.dispatch_below_autograd():
            return op.overload.redispatch(keys & private.BELOW_AUTOGRAD, x, *args)

    if not private.functorch_active():
        return op.record(x, below, args)
    backward_on, forward_on = torch.is_grad_enabled(), private.forward_grad_enabled()

    def below_this_level(x: Tensor) -> Tensor:
        # apply() switches both AD modes off, but torch.func's outer levels need them.
        with torch.set_grad_enabled(backward_on), private.set_forward_grad_enabled(forward_on):
            return below(x)

    with private.allow_single_level_function():
        return op.record(x, below_this_level, args)
