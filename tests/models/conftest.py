import pytest
import torch
import torch.nn.functional as F


@pytest.fixture(autouse=True)
def seeded_and_unpatched():
    torch.manual_seed(0)
    stock = F.fold, F.unfold, F.pad
    yield
    assert (F.fold, F.unfold, F.pad) == stock, "a test left a patch on"
