"""Every Triton kernel compiles for NVIDIA and AMD, which takes no GPU. Nothing here is run."""

import os
from types import SimpleNamespace

import pytest
import torch
from support.samples import SAMPLES

import torch_layoutops as lo
from torch_layoutops import _backends

triton = pytest.importorskip("triton", "3.6")
pytestmark = pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") == "1", reason="interpreted")

OPS = torch.ops.layoutops
TARGETS = {"sm_90": ("cuda", 90, 32, "cubin"), "gfx942": ("hip", "gfx942", 64, "hsaco")}
MODES = ["circular", "pole", "replicate"]
WINDOW = {"kernel_size": 3, "padding": 1, "padding_mode": ("reflect", "zeros")}
# From a maker of tensors, and a batch and a size.
CALLS = {
    "unfold": lambda new, b, n: lo.unfold(new(b, 2, n, n), 3, padding=1),
    "fold": lambda new, b, n: lo.fold(new(b, 9, n * n), n, 3, padding=1, reduce="mean"),
    "pad": lambda new, b, n: lo.pad(new(b, b, n, 2 * n), (1, 2, 1, 1, 0, 3), MODES),
    "pad_backward": lambda new, b, n: OPS.pad_backward(new(b, 3, n + 2, 2 * n), [1] * 6, MODES),
    "transdata": lambda new, b, n: lo.transdata(new(b, n + 3, n, n), "NCHW", "NC1HWC0"),
    "aggregate": lambda new, b, n: lo.aggregate(new(b, 4, n, n), new(b, 2, 9, n, n), **WINDOW),
    "correlate": lambda new, b, n: lo.correlate(new(b, 4, n, n), new(b, 4, n, n), **WINDOW),
    "splat": lambda new, b, n: lo.splat(new(b, 4, n, n), new(b, 2, 9, n, n), n, **WINDOW),
}
FLOATS = torch.float32, torch.bfloat16, torch.float16, torch.float64
CASES = [(name, dtype) for name in CALLS for dtype in FLOATS]
CASES += [(name, torch.uint8) for name in ("unfold", "pad", "transdata")]


@pytest.fixture(params=TARGETS)
def binaries(request, environment, monkeypatch):
    """Each launch is compiled for the target instead, and leaves its binary in this list."""
    from triton.backends.compiler import GPUTarget

    *target, suffix = TARGETS[request.param]
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget(*target),
        get_current_device=lambda: request.param,
        get_current_stream=lambda device: 0,
    )
    found = []

    def compile_only(self, *tensors):
        kernel = self.kernel.warmup(*tensors, *self.numbers, grid=(1,), **self.constants)
        assert " atomic_" not in kernel.asm["ttir"].replace("tt.", " ")
        found.append(kernel.asm[suffix])

    triton.runtime.driver.set_active(driver)
    monkeypatch.setattr("torch_layoutops._backends.triton.launch.Launch.__call__", compile_only)
    monkeypatch.setitem(_backends.NATIVE, "cpu", "triton")
    environment()
    yield found
    triton.runtime.driver.set_active(None)


@pytest.mark.parametrize(("name", "dtype"), CASES, ids=str)
def test_it_compiles_once_for_all_shapes(name, dtype, binaries):
    def new(*shape):
        return torch.zeros(shape, dtype=dtype)

    CALLS[name](new, 2, 5)
    first = set(binaries)
    assert first and all(binary.startswith(b"\x7fELF") for binary in first)
    for batch, size in [(1, 16), (16, 33)]:
        CALLS[name](new, batch, size)
    assert set(binaries) == first


@pytest.mark.parametrize("name", CALLS)
def test_it_compiles_with_64_bit_offsets(name, binaries, monkeypatch):
    monkeypatch.setattr("torch_layoutops._backends.triton.launch._NARROW", 0)
    CALLS[name](torch.zeros, 2, 5)
    assert binaries


@pytest.mark.parametrize("sample", [s for s in SAMPLES if "col" in s.name or "pad" in s.name][::2])
def test_other_ranks_and_modes_compile(sample, binaries):
    sample(sample.input(dtype=torch.float16))
    assert binaries or (sample.name == "im2col" and "mean" in sample.args)
