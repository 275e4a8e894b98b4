import ctypes
import os
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings

import torch_layoutops as lo
from torch_layoutops import _backends

pytest.register_assert_rewrite("support")

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=100, derandomize=True, **_COMMON)
settings.register_profile("long", max_examples=3000, derandomize=False, print_blob=True, **_COMMON)
settings.load_profile("quick")

_BACKEND_ENVIRONMENTS = {
    "native": {},
    "baseline": {"LAYOUTOPS_CPU_ISA": "baseline"},
    "portable": {"LAYOUTOPS_BACKEND": "portable"},
}
_M_PERTURB = -6  # glibc's malloc.h


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="run the ops on this device: cpu, cuda, npu")
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("slow") and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip(reason="slow: pass --slow"))


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        on_cpu = metafunc.config.getoption("--device") == "cpu"
        names = list(_BACKEND_ENVIRONMENTS) if on_cpu else ["native"]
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

    def switch(**variables):
        for name in ("LAYOUTOPS_BACKEND", "LAYOUTOPS_CPU_ISA"):
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        _backends.for_device.cache_clear()

    yield switch
    _backends.for_device.cache_clear()


@pytest.fixture
def dirty_memory():
    """Have malloc hand out garbage, so that a cell which no kernel writes cannot pass for zero."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if mallopt:
        mallopt(_M_PERTURB, 0x5A)
    yield
    if mallopt:
        mallopt(_M_PERTURB, int(os.environ.get("MALLOC_PERTURB_", 0)))


@pytest.fixture
def backend(request, device, environment, dirty_memory):
    """Repeat a test on the best instruction set, on the baseline one and on the portable path."""
    environment(**_BACKEND_ENVIRONMENTS[request.param])
    native = {"cpu": "cpu", "npu": "ascend"}.get(device.type, "portable")
    expected = "portable" if request.param == "portable" else native
    assert lo.backend_for(torch.empty(1, device=device)) == expected
    return request.param
