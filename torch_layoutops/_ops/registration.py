"""Registers an op so that every torch transform works on it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_exporting

from .._backends.aten.blank import uninitialised
from .._backends.aten.gathers import exporting_to_onnx
from .._compat.autograd import without_autocast
from .._compat.compilers import (
    FUNCTIONALIZING_MODE,
    constant_to_dynamo,
    dynamo_is_running_an_op,
    hidden_from_dynamo,
)
from .._compat.dispatch import unwatched
from . import autocast
from .autograd import record_and_redispatch, recorder
from .launches import Op, fast_path, frozen, launch_for
from .spec import Args, OpSpec
from .tracing import traced

LIBRARY = torch.library.Library("layoutops", "DEF")
OPS: list[Op] = []
ON_TRACE: list[Callable[[], None]] = []  # see `announce_trace`


@constant_to_dynamo
def announce_trace() -> bool:
    """Tell those who listen that Dynamo or export is tracing one of our calls."""
    for call in ON_TRACE:
        call()
    return True


def register(spec: OpSpec) -> Op:
    # With a flexible layout, Inductor makes no copy to give an input the strides it had in eager.
    tags = torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout
    name = LIBRARY.define(spec.schema, tags=tags)
    op = Op(name, getattr(torch.ops.layoutops, name).default, spec)

    def kernel(*given: Any) -> Tensor:
        tensors, args = op.split(given)
        for x, argument in zip(tensors, op.names, strict=False):
            if x.layout is not torch.strided or x.is_quantized:
                kind = "a quantized tensor" if x.is_quantized else x.layout
                raise RuntimeError(
                    f"{name}: expected {argument} to be a dense tensor, but got {kind}"
                )
        return launch_for(op, tensors[0], args, tensors[1:]).compute(*tensors)

    def autograd(keys: torch.DispatchKeySet, *given: Any) -> Tensor:
        if op.tensor_count == 1 and unwatched(given[0]):  # a tenth sooner, for a tiny tensor
            return fast_path(op, given[0], frozen(given[1:]))
        tensors, args = op.split(given)
        if op.tensor_count > 1 and all(map(unwatched, tensors)):
            return fast_path(op, tensors[0], args, tensors[1:])
        return record_and_redispatch(op, keys, tensors, args)

    def with_autocast(*given: Any) -> Tensor:
        tensors, args = op.split(given)
        return without_autocast(op.overload, *autocast.autocast(*tensors), *args)

    def fake(*given: Any) -> Tensor:
        if dynamo_is_running_an_op() or is_exporting():
            announce_trace()
        return uninitialised(op.task(*given), given[0])

    def vmap(info: Any, in_dims: Args, *given: Any) -> tuple[Tensor, int]:
        tensors, args = op.split(given)
        batches = [
            x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)
            for x, dim in zip(tensors, in_dims, strict=False)
        ]
        return spec.batched(*batches, *args), 0

    def for_onnx(mode: Any, called: Any, types: Any, given: Any, named: Any) -> Any:
        """The ONNX exporter decomposes a program by its own table, which has no entry for ours."""
        if not exporting_to_onnx():
            return mode.__torch_dispatch__(called, types, given, named)
        with mode:
            return op.decomposed(*given)

    LIBRARY.impl(name, hidden_from_dynamo(kernel), "CompositeExplicitAutograd")
    LIBRARY.impl(name, partial(traced, op), "Tracer")
    if spec.gradients:
        op.record = recorder(op)
        LIBRARY.impl(name, hidden_from_dynamo(autograd), "Autograd", with_keyset=True)
    else:
        LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")
    for key in autocast.KEYS * spec.autocasts:
        LIBRARY.impl(name, hidden_from_dynamo(with_autocast), key)
    torch.library.register_fake(op.overload, fake, lib=LIBRARY)
    torch.library.register_vmap(op.overload, vmap, lib=LIBRARY)
    if FUNCTIONALIZING_MODE:
        torch.library.register_torch_dispatch(
            op.overload, FUNCTIONALIZING_MODE, for_onnx, lib=LIBRARY
        )
    OPS.append(op)
    return op
