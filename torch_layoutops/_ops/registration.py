"""Registers a linear op so that every torch transform works on it.

torch.library.register_autograd is not enough: under it torch.func.grad raises and torch.func.jvp
returns zeros. So the autograd kernel is built here, the way torch builds its own.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor
from torch.compiler import is_compiling

from .. import _backends
from .. import _torch_private as private
from .._backends import Backend, blank, cpu, portable
from .._geometry.checks import CACHE_ENTRIES
from .repeats import Direct, frozen, repeating
from .shortcuts import INSIDES, PLAIN_TYPES, Call, Inside, Kernel, shortcut

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

_LIBRARY = torch.library.Library("layoutops", "DEF")
# Each op's overload, and the same op in ATen calls.
DECOMPOSITIONS: dict[Any, Kernel] = {}


class Mode(NamedTuple):
    """What differs between an op's real kernel, its fake kernel and its decomposition."""

    select: Callable[[str, Tensor], Backend]
    cached: bool  # symbolic sizes do not hash

    def memoize(self, rule: _Rule) -> _Rule:
        return cast(_Rule, lru_cache(CACHE_ENTRIES)(rule)) if self.cached else rule


_REAL = Mode(_backends.select, cached=True)
_PLANNED = Mode(lambda op, x: cast(Backend, cpu.Plans), cached=False)
_FAKE = Mode(lambda op, x: blank, cached=False)
_DECOMPOSED = Mode(lambda op, x: portable, cached=False)


def _same_call(*args: Any) -> tuple[Any, ...]:
    return args


def _dense_only(name: str, kernel: Kernel) -> Kernel:
    def checked(x: Tensor, *args: Any) -> Tensor:
        if x.layout is not torch.strided or x.is_quantized:
            kind = "a quantized tensor" if x.is_quantized else x.layout
            raise RuntimeError(f"{name}: expected input to be a dense tensor, but got {kind}")
        out = kernel(x, *args)
        # Autograd refuses in-place changes to a view, even of a back end's own temporary.
        return out if out._base is None else out.detach()

    return checked


def _device_kernel(checked: Kernel, direct: Direct) -> Kernel:
    def kernel(x: Tensor, *args: Any) -> Tensor:
        if x.is_cpu and x.layout is torch.strided:
            return direct(x, frozen(args))
        return checked(x, *args)

    private.hide_from_dynamo(kernel)
    return kernel


def _function(
    op: Any, adjoint: Callable[..., Call], linear: Callable[..., tuple[Any, ...]]
) -> Kernel:
    """Records the op: apply(x, below, args, modes), where below(x, args) computes it."""
    run_adjoint = shortcut(lambda grad, shape, itemsize, args: adjoint(shape, itemsize, *args))

    def forward(ctx: Any, x: Tensor, below: Direct, args: tuple[Any, ...], modes: Any) -> Tensor:
        if modes is None:
            out = below(x, args)
        else:  # apply() switched both AD modes off, but outer torch.func levels need them
            with torch.set_grad_enabled(modes[0]), private.set_forward_grad_enabled(modes[1]):
                out = below(x, args)
        ctx.args, ctx.input_meta = args, (x.shape, x.itemsize)
        return out

    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return run_adjoint(grad, (), *ctx.input_meta, ctx.args), None, None, None

    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        # jvp() runs with forward AD off, which would drop an outer level's tangent.
        with private.set_forward_grad_enabled(True):
            return op(tangent, *linear(*ctx.args))

    # The class's name is what grad_fn and the profiler show.
    return private.single_level_function(op.name().replace("::", "_"), forward, backward, jvp).apply


def _autograd_kernel(op: Any, direct: Direct, record: Kernel) -> Kernel:
    def redispatch(keys: Any, x: Tensor, args: tuple[Any, ...]) -> Tensor:
        with private.dispatch_below_autograd():
            return op.redispatch(keys & private.BELOW_AUTOGRAD, x, *args)

    def autograd(keys: Any, x: Tensor, *args: Any) -> Tensor:
        args = frozen(args)
        if private.functorch_active():
            modes = torch.is_grad_enabled(), private.forward_grad_enabled()
            with private.allow_single_level_function():
                return record(x, partial(redispatch, keys), args, modes)
        # Only a plain CPU tensor may go unrecorded: while tracing, a dual level can be open unseen.
        if keys.raw_repr() & private.BELOW_AUTOGRAD_BITS != private.PLAIN_CPU:
            return record(x, partial(redispatch, keys), args, None)
        if (x.requires_grad and torch.is_grad_enabled()) or private.dual_level_open():
            return record(x, direct, args, None)
        return direct(x, args)

    private.hide_from_dynamo(autograd)
    return autograd


def register_linear(
    schema: str,
    make_kernel: Callable[[Mode], Kernel],
    *,
    adjoint: Callable[..., Call],
    batched: Kernel,
    linear: Callable[..., tuple[Any, ...]] = _same_call,
) -> Kernel:
    """Define an op of one tensor, with its backward, forward-mode, vmap and fake rules.

    The dispatcher leaves out trailing arguments that have their default, so every rule repeats the
    schema's defaults.

    The function returned calls the op, with frozen arguments of the schema's types. Where the
    dispatcher would only convert them there and back, which takes longer than a small op, it
    skips that.

    Args:
        make_kernel: builds the function that checks the arguments and calls a back end.
        adjoint: from the input's shape and itemsize, then the arguments, to the adjoint's call.
        batched: the op on a tensor with one more dim in front, which the result keeps.
        linear: the arguments of the op's linear part, if the op is affine.
    """
    name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    op = getattr(torch.ops.layoutops, name).default
    checked = _dense_only(name, make_kernel(_REAL))
    direct, launch_for = repeating(checked, make_kernel(_PLANNED))
    private.hide_from_dynamo(direct)
    record = _function(op, adjoint, linear)

    def vmap(info: Any, in_dims: tuple[Any, ...], x: Tensor, *args: Any) -> tuple[Tensor, int]:
        return batched(x.movedim(in_dims[0], 0), *frozen(args)), 0

    _LIBRARY.impl(op, _device_kernel(checked, direct), "CompositeExplicitAutograd")
    _LIBRARY.impl(op, _autograd_kernel(op, direct, record), "Autograd", with_keyset=True)
    torch.library.register_fake(op, make_kernel(_FAKE), lib=_LIBRARY)
    torch.library.register_vmap(op, vmap, lib=_LIBRARY)
    DECOMPOSITIONS[op] = make_kernel(_DECOMPOSED)

    def call(x: Tensor, *args: Any) -> Tensor:
        if is_compiling() or type(x) not in PLAIN_TYPES or not private.unobserved_cpu(x):
            return op(x, *args)
        if not (x.requires_grad and torch.is_grad_enabled()) and not private.dual_level_open():
            return direct(x, args)
        return op(x, *args) if private.autograd_excluded() else record(x, direct, args, None)

    INSIDES[call] = Inside(launch_for, record)
    return call
