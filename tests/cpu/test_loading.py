"""What importing the package does, and how it chooses the code that runs."""

import platform
import struct
import sys
import warnings
from pathlib import Path

import pytest
import torch
from support.programs import run_python
from support.samples import every_op
from support.tensors import assert_same_bits
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import torch_layoutops as lo
from torch_layoutops._backends import cpu
from torch_layoutops._backends.cpu.program import Program

X = torch.arange(4.0)


def test_importing_and_calling_load_nothing_heavy():
    program = """
import sys, torch
before = set(sys.modules)
import torch_layoutops as lo
lo.circular_pad(torch.ones(3, requires_grad=True), (1, 1)).sum().backward()
print("new:", *set(sys.modules) - before)
"""
    new = run_python("-c", program).partition("new:")[2].split()
    assert "torch_layoutops" in new
    heavy = ("torch_npu", "torch._dynamo", "torch._inductor", "torch.distributed", "sympy")
    assert not [name for name in new if name.startswith(heavy)]


def test_backend_for(environment):
    environment()
    assert (lo.backend_for(X), lo.backend_for(X.to("meta"))) == ("cpu", "portable")
    environment(LAYOUTOPS_BACKEND="portable")
    assert lo.backend_for(X) == "portable"


def test_the_best_instruction_set_is_chosen_unless_capped(environment):
    flags = set(Path("/proc/cpuinfo").read_text().split())
    avx2 = "avx2" if platform.machine() == "x86_64" and "avx2" in flags else "baseline"
    bw = "avx512bw" if {"avx512bw", "avx512dq", "avx512vl"} <= flags else avx2
    best = "avx512" if "avx512vbmi" in flags else bw
    caps = {"": best, "baseline": "baseline", "avx2": avx2, "avx512bw": bw, "avx512": best}
    for cap, expected in caps.items():
        environment(LAYOUTOPS_CPU_ISA=cap)
        lo.backend_for(X)
        assert cpu.core.isa == expected


@pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="torch has no OpenMP")
def test_torch_s_threads_are_found(environment, monkeypatch):
    """Missing them changes no result, only the speed."""
    found = []
    monkeypatch.setattr(
        "torch_layoutops._backends.cpu.kernels.use_threads", lambda *entries: found.extend(entries)
    )
    environment()
    lo.backend_for(X)
    assert found
    assert all(found)


@pytest.mark.parametrize("variable", ["LAYOUTOPS_BACKEND", "LAYOUTOPS_CPU_ISA"])
def test_a_misspelt_setting_is_an_error(variable, environment):
    environment(**{variable: "fastest"})
    with pytest.raises(RuntimeError, match=f"expected {variable} to be .*'fastest'"):
        lo.circular_pad(X, (1, 1))


def test_a_missing_library_warns_once_with_the_cause(environment, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_layoutops._backends.cpu.kernels", None)
    environment()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert lo.circular_pad(X, (1, 1)).tolist() == [3, 0, 1, 2, 3, 0]
    (warning,) = caught
    assert warning.message.args[0].count("portable path") == 1
    assert "import of torch_layoutops._backends.cpu.kernels halted" in warning.message.args[0]
    assert lo.backend_for(X) == "portable"


def test_a_library_built_from_other_sources_is_not_used(environment, monkeypatch):
    monkeypatch.setattr("torch_layoutops._backends.cpu.kernels.PLAN_FORMAT", -1)
    environment()
    with pytest.warns(RuntimeWarning, match="built from another version"):
        assert lo.backend_for(X) == "portable"


@every_op
@pytest.mark.filterwarnings("ignore:.*torch.jit.trace", "ignore::torch.jit.TracerWarning")
def test_modes_and_tracers_see_the_op(sample):
    seen = []

    def note(self, function, types, args=(), kwargs=None):
        seen.append(str(function))
        return function(*args, **(kwargs or {}))

    class Functions(TorchFunctionMode):
        __torch_function__ = note

    class Dispatches(TorchDispatchMode):
        __torch_dispatch__ = note

    x = sample.input()
    for mode in (Functions, Dispatches):
        seen.clear()
        with mode():
            sample(x)
        assert any(name.startswith(f"layoutops.{sample.name}") for name in seen)
    for traced in (make_fx(lambda x: sample(x))(x), torch.jit.trace(lambda x: sample(x), x)):
        assert_same_bits(traced(x.cos()), sample(x.cos()))


@every_op
def test_the_native_back_end_calls_no_stock_kernel(sample, environment):
    environment()
    x = sample.input(dtype=torch.float32).mT.contiguous().mT
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        sample(x)
    called = {event.name for event in profile.events()}
    assert f"layoutops::{sample.name}" in called
    assert not {name for name in called if name.startswith("aten::") and "empty" not in name}


def test_scratch_that_cannot_be_allocated_is_a_python_error(environment, monkeypatch):
    environment()
    lo.backend_for(X)
    core = cpu.core.kernels
    run = core.run

    def with_vast_scratch(plan, *args):
        at = 8 * Program._fields.index("scratch_bytes")
        run(plan[:at] + struct.pack("q", 2**56) + plan[at + 8 :], *args)

    monkeypatch.setattr(core, "run", with_vast_scratch)
    with pytest.raises(MemoryError):
        lo.circular_pad(torch.ones(64, 100, 100), (1, 1))


@every_op
def test_global_defaults_change_nothing(sample, backend):
    x = sample.input(dtype=torch.float32)
    expected = sample(x)
    with torch.device("meta"), torch.autocast("cpu"):
        out = sample(x)
    assert_same_bits(out, expected)


@every_op
def test_subclasses_and_parameters(sample):
    class Tagged(torch.Tensor):
        pass

    x = sample.input()
    assert type(sample(x.as_subclass(Tagged))) is Tagged
    assert type(sample(torch.nn.Parameter(x))) is torch.Tensor
    assert_same_bits(sample(x.as_subclass(Tagged)).as_subclass(torch.Tensor), sample(x))
