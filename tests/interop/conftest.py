import pytest
import torch

from torch_layoutops._interop.drop_in import overrides


@pytest.fixture(autouse=True)
def seeded_and_unpatched():
    torch.manual_seed(0)
    yield
    assert not overrides.everywhere, "a test left a patch on"
