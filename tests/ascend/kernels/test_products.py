"""aggregate, correlate and splat have no Ascend kernel, and run as torch_npu's own ops."""

import os
from functools import partial

import pytest
import torch
from support.products import Call

import torch_layoutops as lo

CALL = Call(2, 2, 3, (2,), (5, 6), ((2, 3), (1, 2), ((1, 0), (2, 2)), (1, 2)), ["zeros"] * 2)


def _on_the_host(op, *args, **kwargs):
    out = op(*[x.cpu() if isinstance(x, torch.Tensor) else x for x in args], **kwargs)
    return (
        args[0].copy_(out.to(args[0].device))
        if op.__name__.split(".")[0][-1] == "_"
        else out.to(args[0].device)
    )


@pytest.fixture
def arithmetic():
    """The emulator has none, so there the host does it. Views and copies stay torch_npu's."""
    aten = torch.ops.aten
    with torch.library._scoped_library("aten", "IMPL") as library:
        if "NPU_SIM_SOC" in os.environ:
            for op in (
                aten.mul.Tensor,
                aten.add_.Tensor,
                aten.addcmul_.default,
                aten.sum.dim_IntList,
                aten.constant_pad_nd.default,
            ):
                library.impl(op, partial(_on_the_host, op), "PrivateUse1")
            library.impl(
                "stack",
                lambda xs, dim=0: torch.stack([x.cpu() for x in xs], dim).to(xs[0].device),
                "PrivateUse1",
            )
        yield


@pytest.mark.parametrize("op", ["aggregate", "correlate", "splat"])
def test_values_and_gradients(op, device, arithmetic):
    hosts = [torch.randint(-9, 10, shape).float().requires_grad_() for shape in CALL.shapes(op)]
    tensors = [x.detach().to(device).requires_grad_() for x in hosts]
    out, expected = (
        getattr(lo, op)(*tensors, **CALL.arguments(op)),
        CALL.expected(op, *hosts).float(),
    )
    got = out, *torch.autograd.grad(out, tensors, out.detach())
    wanted = expected, *torch.autograd.grad(expected, hosts, expected.detach())
    torch.testing.assert_close([x.cpu() for x in got], [*wanted], rtol=0, atol=0)
    assert lo.explain(op, *tensors, **CALL.arguments(op)).backend == "portable"
