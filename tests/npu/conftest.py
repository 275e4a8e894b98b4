"""These tests need `--device npu`: real hardware, or tests/npu_sim/run around pytest."""

import pytest
import torch

import torch_layoutops as lo
from torch_layoutops._tiling.ascend.chips import chip_named


@pytest.fixture(scope="session", autouse=True)
def _on_the_ascend_kernels(device):
    if device.type != "npu":
        pytest.skip("needs --device npu; tests/npu_sim/test_suite.py runs these under emulation")
    assert lo.backend_for(torch.empty(1, device=device)) == "ascend"


@pytest.fixture(scope="session")
def soc(device):
    return torch.npu.get_device_name(device)


@pytest.fixture(scope="session")
def chip(device, soc):
    return chip_named(soc, torch.npu.get_device_properties(device).vector_core_num)
