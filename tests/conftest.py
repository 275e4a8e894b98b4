import pytest
import torch


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="run the ops on this device: cpu, cuda, npu")


@pytest.fixture(scope="session")
def device(request):
    name = request.config.getoption("--device")
    if name.startswith("npu"):
        import torch_npu  # noqa: F401
    return torch.device(name)
