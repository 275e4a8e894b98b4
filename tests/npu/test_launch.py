"""What every op shares: streams, the task queue, private formats and the choice of path."""

import os
import subprocess
import sys
from importlib import import_module
from unittest import mock

import pytest
import torch

import torch_layoutops as lo
from torch_layoutops._backends import portable

NC1HWC0, FRACTAL_NZ = 3, 29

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


@pytest.mark.parametrize("variable", ["TASK_QUEUE_ENABLE=0", "ASCEND_LAUNCH_BLOCKING=1"])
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


@pytest.fixture
def in_private_format(device, soc):
    torch_npu = import_module("torch_npu")
    is_950 = soc.startswith("Ascend950")

    def cast(x, acl_format):
        if is_950 and acl_format != FRACTAL_NZ:
            pytest.skip("the 950 has no private format but FRACTAL_NZ")
        private = torch_npu.npu_format_cast(x.to(device), acl_format)
        assert torch_npu.get_npu_format(private) == acl_format
        return private

    if not is_950:
        torch.npu.config.allow_internal_format = True
    yield cast
    torch.npu.config.allow_internal_format = False


@pytest.mark.parametrize("acl_format", [NC1HWC0, FRACTAL_NZ])
@pytest.mark.parametrize("name", OPS)
def test_private_formats(in_private_format, name, acl_format):
    x = sample(dtype=torch.float16)
    assert torch.equal(OPS[name](in_private_format(x, acl_format)).cpu(), OPS[name](x))


@pytest.mark.parametrize("view", [lambda x: x[1:], lambda x: x.mT[:, ::2]], ids=["tail", "strided"])
def test_views_of_a_private_format(in_private_format, view):
    x = sample(dtype=torch.float16)
    pad = OPS["circular_pad"]
    assert torch.equal(pad(view(in_private_format(x, FRACTAL_NZ))).cpu(), pad(view(x)))


@pytest.mark.parametrize(
    ("function", "dtype", "op"),
    [
        ("col2im", torch.int32, OPS["fold"]),
        ("im2col", torch.int64, OPS["unfold"]),
        ("pad", torch.int64, OPS["circular_pad"]),
        ("pad", torch.float32, lambda x: lo.circular_pad(x, (1,) * 8)),
        ("reorder", torch.int64, OPS["transdata"]),
    ],
)
def test_what_has_no_kernel_takes_the_portable_path(device, function, dtype, op):
    # Intercepted, because the emulator lacks the built-in ops that the portable path calls.
    with mock.patch.object(portable, function, side_effect=LookupError), pytest.raises(LookupError):
        op(sample(dtype=dtype).to(device))


def test_a_missing_library_warns_once_with_the_cause(device, environment, monkeypatch):
    ascend = import_module("torch_layoutops._backends.ascend")
    x = torch.empty(1, device=device)
    monkeypatch.setenv("LAYOUTOPS_ASCEND_LIBRARY", "/nowhere/kernels.so")
    try:
        ascend.library.cache_clear()
        ascend.available.cache_clear()
        environment()
        with pytest.warns(RuntimeWarning, match="/nowhere/kernels.so") as warned:
            assert [lo.backend_for(x), lo.backend_for(x)] == ["portable", "portable"]
        assert len(warned) == 1
    finally:
        ascend.available.cache_clear()
