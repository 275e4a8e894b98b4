import ctypes
import os
import sys
from contextlib import ExitStack, closing
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import pytest
import torch
from hypothesis import HealthCheck, currently_in_test_context, note, settings
from support import tiers
from support.other_cores import TOOLCHAINS, build
from support.remote_core import RemoteCore

import torch_layoutops as lo
from torch_layoutops import _backends
from torch_layoutops._backends.cpu import core as cpu_core
from torch_layoutops._backends.cpu import tuning
from torch_layoutops._ops import launches

# Inductor's probing of the vector units and its precompiled headers would take a third of its time.
os.environ.update(TORCHINDUCTOR_VEC_ISA_OK="0", TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS="0")

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=100, derandomize=True, **_COMMON)
settings.register_profile("long", max_examples=3000, derandomize=False, print_blob=True, **_COMMON)
settings.register_profile("interpreted", max_examples=12, derandomize=True, **_COMMON)
settings.load_profile("quick")

_BACKEND_ENVIRONMENTS = {
    "native": {},
    "plain": {},
    "avx2": {"LAYOUTOPS_CPU_ISA": "avx2"},
    "baseline": {"LAYOUTOPS_CPU_ISA": "baseline"},
    "portable": {"LAYOUTOPS_BACKEND": "portable"},
    "triton": {"LAYOUTOPS_BACKEND": "triton"},
}
_M_PERTURB = -6  # glibc's malloc.h


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="run the ops on this device: cpu, cuda, npu")
    parser.addoption(
        "--cores",
        default="",
        help=f"also test these builds of the CPU core, out of {','.join(TOOLCHAINS)}",
    )
    parser.addoption("--slow", action="store_true", help="run whole matrices, and the slow tests")


def _is_repeat(item):
    """Guard pages watch our kernels in this process, so elsewhere one side will do."""
    params = item.callspec.params if hasattr(item, "callspec") else {}
    backend = params.get("backend", "")
    return (":" in backend or backend == "portable") and params.get("side") == "before"


@pytest.hookimpl(trylast=True)  # after -k and -m
def pytest_collection_modifyitems(config, items):
    chosen = [item for item in items if not _is_repeat(item)]
    if not config.getoption("--slow"):
        chosen = tiers.sample([item for item in chosen if not item.get_closest_marker("slow")])
    config.hook.pytest_deselected(items=[*set(items) - set(chosen)])
    items[:] = chosen


def _other_cores(config):
    names = []
    for core in filter(None, config.getoption("--cores").split(",")):
        if core not in TOOLCHAINS:
            raise pytest.UsageError(f"expected --cores out of {list(TOOLCHAINS)}, but got {core!r}")
        names += [f"{core}:native", f"{core}:plain"] + [f"{core}:baseline"] * (core != "aarch64")
    return names


def _backend_names(config, node):
    if config.getoption("--device") != "cpu":
        return ["native"]
    if os.environ.get("TRITON_INTERPRET") == "1":
        return ["triton"]
    names = ["native", "plain", "baseline", "portable"]
    return [*names, "avx2", *_other_cores(config)] if node.get_closest_marker("kernels") else names


def pytest_generate_tests(metafunc):
    chosen = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    if "backend" in metafunc.fixturenames and "backend" not in chosen:
        names = _backend_names(metafunc.config, metafunc.definition)
        metafunc.parametrize("backend", names, indirect=True)


@pytest.fixture(scope="session")
def device(request):
    name = request.config.getoption("--device")
    if name.startswith("npu"):
        import torch_npu  # noqa: F401
    return torch.device(name)


@pytest.fixture
def environment(monkeypatch):
    """Call this with the package's variables to set; it clears the others."""

    def forget():
        _backends.for_device.cache_clear()
        _backends.tag_reader.cache_clear()
        launches.CACHE.clear()

    def switch(**variables):
        for name in ("LAYOUTOPS_BACKEND", "LAYOUTOPS_CPU_ISA"):
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        forget()

    yield switch
    forget()


@pytest.fixture
def dirty_memory():
    """Have malloc hand out garbage, so that a cell which no kernel writes cannot pass for zero."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if mallopt:
        mallopt(_M_PERTURB, 0x5A)
    yield
    if mallopt:
        mallopt(_M_PERTURB, int(os.environ.get("MALLOC_PERTURB_", 0)))


@pytest.fixture(scope="session")
def remote_core():
    """Call this with a name out of TOOLCHAINS. Each core's server lasts for the session."""
    with ExitStack() as servers:
        yield cache(lambda name: servers.enter_context(closing(RemoteCore(build(name)))))


@pytest.fixture
def use_backend(device, environment, dirty_memory, remote_core, monkeypatch):
    own_core = (
        import_module("torch_layoutops._backends.cpu.kernels")
        if find_spec("torch_layoutops._backends.cpu.kernels")
        else None
    )

    any_size_bytes = tuning.ANY_SIZE_BYTES

    def use(full_name):
        toolchain, _, name = full_name.rpartition(":")
        core = remote_core(toolchain) if toolchain else own_core
        monkeypatch.setitem(sys.modules, "torch_layoutops._backends.cpu.kernels", core)
        environment(**_BACKEND_ENVIRONMENTS[name])
        monkeypatch.setattr(tuning, "EARNING_BYTES", 1 << 62 if name == "plain" else 0)
        monkeypatch.setattr(tuning, "ANY_SIZE_BYTES", any_size_bytes * (name == "plain"))
        native = {"cpu": "cpu", "npu": "ascend", "cuda": "triton"}.get(device.type, "portable")
        expected = name if name in ("portable", "triton") else native
        assert lo.backend_for(torch.empty(1, device=device)) == expected
        assert expected != "cpu" or cpu_core.kernels is core
        monkeypatch.setattr(cpu_core, "is_amd", False)  # whose plans only leave out prefetches
        return name

    return use


@pytest.fixture
def backend(request, use_backend):
    """Repeat a test on tuned plans for the best instruction set and for the baseline one, on plain
    plans, and on the portable path."""
    return use_backend(request.param)


@pytest.fixture
def each_backend(request, use_backend):
    """The same as a loop inside a property test, whose example and oracle are most of its cost."""

    def loop():
        for name in _backend_names(request.config, request.node):
            (note if currently_in_test_context() else print)(f"on {name}")
            yield use_backend(name)

    return loop
