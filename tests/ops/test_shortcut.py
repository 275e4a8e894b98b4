"""The wrappers skip the dispatcher on plain CPU tensors, and must record gradients as it would."""

import torch

import torch_layoutops as lo


def test_nothing_is_recorded_below_autograd():
    x = torch.ones(3, requires_grad=True)
    assert lo.circular_pad(x, (1, 1)).requires_grad
    with torch._C._AutoDispatchBelowAutograd():
        assert not lo.circular_pad(x, (1, 1)).requires_grad


def test_changing_a_list_after_the_call_changes_no_gradient():
    x, pad = torch.ones(3, requires_grad=True), [1, 0]
    out = lo.circular_pad(x, pad)
    pad.reverse()
    out.sum().backward()
    assert x.grad.tolist() == [1, 1, 2]
