"""What every op shares: streams, devices, the task queue and the choice of path."""

import os
import subprocess
import sys
from contextlib import ExitStack
from unittest import mock

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import torch_layoutops as lo
from torch_layoutops._ops import launches, registration

# Each takes a (2, 18, 6, 10) tensor.
OPS = {
    "unfold": lambda x: lo.unfold(x, 3, padding=1),
    "fold": lambda x: lo.fold(x.flatten(2), (6, 10), 3, padding=1),
    "circular_pad": lambda x: lo.circular_pad(x, (2, 1, -1, 3)),
    "transdata": lambda x: lo.transdata(x, "NCHW", "NC1HWC0"),
}


def sample(seed=0, dtype=torch.float32):
    return torch.randn(2, 18, 6, 10, generator=torch.Generator().manual_seed(seed)).to(dtype)


def there_and_back(op, x):
    """An op and its adjoint, the second reading what the first has yet to write."""
    y = op(x.requires_grad_())
    return torch.autograd.grad(y, x, y.detach())[0]


@pytest.mark.parametrize("name", OPS)
def test_ops_follow_each_other_on_a_side_stream(device, name):
    side = torch.npu.Stream(device)
    for seed in range(3):  # freed blocks are reused while the kernels that read them still wait
        x = sample(seed).to(device)
        side.wait_stream(torch.npu.current_stream(device))
        with torch.npu.stream(side):
            # contiguous() is torch_npu's own op, which ours must neither overtake nor trail.
            result = there_and_back(OPS[name], x.mT.contiguous().mT).mT.contiguous().cpu()
        assert torch.equal(result, there_and_back(OPS[name], sample(seed)).mT)


@pytest.mark.parametrize(
    "variable",
    ["TASK_QUEUE_ENABLE=0", pytest.param("ASCEND_LAUNCH_BLOCKING=1", marks=pytest.mark.slow)],
)
def test_without_the_task_queue(device, variable):
    test = f"{__file__}::{test_ops_follow_each_other_on_a_side_stream.__name__}"
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            f"--device={device}",
            test,
        ],
        env=os.environ | dict([variable.split("=")]),
        capture_output=True,
        text=True,
    )
    assert f"{len(OPS)} passed" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("name", OPS)
def test_a_tensor_on_another_device_than_the_current_one(name):
    if torch.npu.device_count() < 2:
        pytest.skip("needs two devices")
    expected, side = there_and_back(OPS[name], sample()), torch.npu.Stream(1)
    for index in (0, 1, 0):  # the same call, which the launch cache must tell apart
        with torch.npu.stream(side), torch.npu.device(1 - index):
            result = there_and_back(OPS[name], sample().to(f"npu:{index}"))
            assert (result.device.index, torch.npu.current_device()) == (index, 1 - index)
            assert torch.equal(result.cpu(), expected)


@pytest.mark.parametrize("name", OPS)
def test_a_repeated_call_skips_the_dispatcher_unless_it_is_watched(device, name):
    x = sample().to(device)
    OPS[name](x)
    with ExitStack() as stack:
        for op in registration.OPS:
            stack.enter_context(mock.patch.object(op, "overload", side_effect=LookupError))
        assert torch.equal(there_and_back(OPS[name], x).cpu(), there_and_back(OPS[name], sample()))
    graph = make_fx(OPS[name])(x.detach())
    assert torch.equal(graph(sample(1).to(device)).cpu(), OPS[name](sample(1)))


def test_one_shape_at_addresses_of_every_alignment(device):
    cells = torch.arange(67, dtype=torch.int8)
    for start in (0, 1, 2, 3):
        views = (x[start : start + 64].view(4, 16) for x in (cells.to(device), cells))
        got, expected = (lo.circular_pad(x, (4, 4)) for x in views)
        assert torch.equal(got.cpu(), expected)


@pytest.mark.parametrize(
    ("dtype", "op"),
    [
        (torch.int32, OPS["fold"]),
        (torch.int64, OPS["unfold"]),
        (torch.int64, OPS["circular_pad"]),
        (torch.float32, lambda x: lo.circular_pad(x, (1,) * 8)),
        (torch.int64, OPS["transdata"]),
    ],
)
def test_what_has_no_kernel_takes_the_portable_path(device, dtype, op):
    # Intercepted, because the emulator lacks the built-in ops that the portable path calls.
    with (
        mock.patch.object(launches.Op, "in_aten", side_effect=LookupError),
        mock.patch.dict(launches.CACHE, clear=True),
        pytest.raises(LookupError),
    ):
        op(sample(dtype=dtype).to(device))


def test_explain_names_the_kernel(device):
    found = lo.explain(lo.transdata, torch.ones(32, 64).to(device), "ND", "FRACTAL_NZ")
    assert (found.backend, found.strategy) == ("ascend", "reorder_b32")
