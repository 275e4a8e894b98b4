"""Derivatives of an op that is linear in each tensor: any order, both modes, and under torch.func.

torch.library.register_autograd is not enough: under it torch.func.grad raises and torch.func.jvp
returns zeros. So the autograd kernel is built here, the way torch builds its own.
"""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any

import torch
from torch import Tensor

from .._backends.interface import Run
from .._compat import autograd as private
from .launches import Op
from .spec import Args, Outline


def recorder(op: Op) -> Callable[..., Tensor]:
    """Makes `record(compute, args, *tensors)`: `compute(*tensors)`, with the op's derivatives."""
    gradients, has_several = op.spec.gradients, op.tensor_count > 1

    def forward(ctx: Any, compute: Run, args: Args, *tensors: Tensor) -> Tensor:
        out = compute(*tensors)  # first, since it refuses the tensors that have no shape
        ctx.args, ctx.outlines = args, [(x.shape, x.itemsize) for x in tensors]
        if has_several:  # a tensor is needed only for the gradients of the others
            wanted = ctx.needs_input_grad[2:]
            kept = [
                x if sum(wanted) > own else None for x, own in zip(tensors, wanted, strict=True)
            ]
            ctx.save_for_backward(*kept)
            ctx.save_for_forward(*tensors)
            ctx.set_materialize_grads(False)
        return out

    def others_around(saved: Args, place: int, own: Any) -> Args:
        return *saved[:place], own, *saved[place + 1 :]

    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        found: list[Tensor | None] = [None, None]
        saved = ctx.saved_tensors if has_several else ()
        for place, outline in enumerate(ctx.outlines):
            wanted = grad is not None and (not has_several or ctx.needs_input_grad[2 + place])
            tensors = others_around(saved, place, Outline(*outline))
            found.append(gradients[place](grad, *tensors, *ctx.args) if wanted else None)
        return tuple(found)

    def jvp(ctx: Any, _compute: None, _args: None, *tangents: Tensor | None) -> Tensor:
        saved, args = ctx.saved_tensors if has_several else (), op.spec.linear(*ctx.args)
        # jvp() runs with forward AD off, which would drop an outer level's tangent.
        with private.set_forward_grad_enabled(True):
            saved = tuple([torch.autograd.forward_ad.unpack_dual(x).primal for x in saved])
            calls = [others_around(saved, i, t) for i, t in enumerate(tangents) if t is not None]
            return reduce(add, [op.overload(*tensors, *args) for tensors in calls])

    # The class's name is what grad_fn and the profiler show.
    return private.single_level_function(f"layoutops_{op.name}", forward, backward, jvp).apply


def record_and_redispatch(op: Op, keys: torch.DispatchKeySet, tensors: Args, args: Args) -> Tensor:
    """Records even if nothing needs a gradient: while tracing, a dual level can be open unseen."""

    def below(*tensors: Tensor) -> Tensor:
        with private.dispatch_below_autograd():
            return op.overload.redispatch(keys & private.BELOW_AUTOGRAD, *tensors, *args)

    if not private.functorch_active():
        return op.record(below, args, *tensors)
    backward_on, forward_on = torch.is_grad_enabled(), private.forward_grad_enabled()

    def below_this_level(*tensors: Tensor) -> Tensor:
        # apply() switches both AD modes off, but torch.func's outer levels need them.
        with torch.set_grad_enabled(backward_on), private.set_forward_grad_enabled(forward_on):
            return below(*tensors)

    with private.allow_single_level_function():
        return op.record(below_this_level, args, *tensors)
