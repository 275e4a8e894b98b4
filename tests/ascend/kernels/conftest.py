"""These tests need `--device npu`: real hardware, or tests/npu_sim/run around pytest."""

from importlib import import_module

import pytest
import torch

import torch_layoutops as lo
from torch_layoutops._backends.ascend.common.chips import chip_named


@pytest.fixture(scope="session", autouse=True)
def _on_the_ascend_kernels(device):
    if device.type != "npu":
        pytest.skip("needs --device npu; tests/npu_sim/test_suite.py runs these under emulation")
    assert lo.backend_for(torch.empty(1, device=device)) == "ascend"
    if "950" not in torch.npu.get_device_name(device):
        torch.npu.config.allow_internal_format = True


@pytest.fixture(scope="session")
def soc(device):
    return torch.npu.get_device_name(device)


@pytest.fixture(scope="session")
def torch_npu(device):
    return import_module("torch_npu")


@pytest.fixture
def their_cast(device, soc, torch_npu):
    """torch_npu's own, of a CPU tensor."""
    is_950 = soc.startswith("Ascend950")

    def cast(x, acl_format):
        if is_950 and acl_format != 29:
            pytest.skip("the 950 documents no private format but FRACTAL_NZ")
        return torch_npu.npu_format_cast(x.to(device), acl_format)

    return cast


@pytest.fixture(scope="session")
def chip(device, soc):
    return chip_named(soc, torch.npu.get_device_properties(device).vector_core_num)
