"""Autograd and torch.func, through torch.ops. The reference is each op's matrix, cell by cell."""

import pytest
import torch
from support.samples import every_call, every_op, every_sample
from support.tensors import assert_same_bits
from torch import func
from torch.autograd import forward_ad
from torch.testing import assert_close


def as_matrix(sample):
    """The same affine map in stock ops, built from nothing but forward calls."""
    cells = torch.Size(sample.shape).numel()
    offset = sample(torch.zeros(sample.shape, dtype=torch.float64))
    basis = torch.eye(cells, dtype=torch.float64).view(cells, *sample.shape)
    matrix = torch.stack([sample(cell) - offset for cell in basis], -1)
    return lambda x: matrix @ x.flatten() + offset


@every_sample
def test_gradcheck(sample):
    x = sample.input().requires_grad_()
    options = {"check_batched_grad": True, "fast_mode": x.numel() > 100}
    assert torch.autograd.gradcheck(
        sample, x, check_forward_ad=True, check_batched_forward_grad=True, **options
    )
    assert torch.autograd.gradgradcheck(
        sample, x, check_fwd_over_rev=True, check_batched_grad=True, fast_mode=True
    )


@every_op
def test_complex_gradcheck(sample):
    x = sample.input(dtype=torch.complex128).requires_grad_()
    assert torch.autograd.gradcheck(sample, x, check_forward_ad=True, fast_mode=True)


def _along(f, direction):
    return lambda x: func.jvp(f, (x,), (direction,))[1]


def _summed_grad(f):
    return func.grad(lambda x: f(x).sum())


def _third_order(f, x):
    x = x.clone().requires_grad_()
    result = f(x)
    for _ in range(3):
        (result,) = torch.autograd.grad(result.sum(), x, create_graph=True)
    return result


def _dual(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, x.cos()))).tangent


TRANSFORMS = {
    "grad": lambda f, x: func.grad(f)(x),
    "jvp": lambda f, x: _along(f, x.cos())(x),
    "dual tensors": _dual,
    "jacfwd": lambda f, x: func.jacfwd(f)(x),
    "hessian": lambda f, x: func.hessian(f)(x),
    "jacrev of jacrev": lambda f, x: func.jacrev(func.jacrev(f))(x),
    "jvp of jvp": lambda f, x: _along(_along(f, x.cos()), x.exp())(x),
    "grad of jvp": lambda f, x: func.grad(_along(f, x.cos()))(x),
    "grad of grad of grad": lambda f, x: _summed_grad(_summed_grad(func.grad(f)))(x),
    "vmap of grad": lambda f, x: func.vmap(func.grad(f))(torch.stack([x, x.cos()])),
    "grad of vmap": lambda f, x: _summed_grad(func.vmap(f))(torch.stack([x, x.cos()])),
    "functionalize": lambda f, x: func.functionalize(f)(x),
    "third-order backward": _third_order,
}


@every_call
def test_derivatives_equal_those_of_the_matrix(sample):
    x, reference = sample.input(), as_matrix(sample)
    for name, transform in TRANSFORMS.items():
        # Nonlinear on both sides, so that no derivative of any order is zero.
        ours, expected = (
            transform(lambda x, op=op: op(x.sin()).sin().sum(), x) for op in (sample, reference)
        )
        assert expected.abs().max() > 0
        assert_close(ours, expected, msg=lambda text, name=name: f"{name}: {text}")


@every_call
def test_vmap_equals_a_loop(sample, device):
    x = sample.input(2, 3, dtype=torch.float32)
    expected = torch.stack([torch.stack([sample(cell) for cell in row]) for row in x])
    x = x.to(device)
    assert_same_bits(func.vmap(sample)(x[0]), expected[0])
    assert_same_bits(func.vmap(sample, -1)(x[1].movedim(0, -1)), expected[1])
    assert_same_bits(func.vmap(func.vmap(sample))(x), expected)
    assert func.vmap(sample)(x[0, :0]).shape == expected[0, :0].shape


@pytest.mark.parametrize(
    ("name", "shape", "args"),
    [
        ("col2im", (4,), ([3, 3], [2, 2], [1, 1], [0, 0], [1, 1])),
        ("im2col", (3, 3), ([2, 2], [1, 1], [0, 0], [1, 1])),
        ("circular_pad", (3,), ([1, 1, 1, 1],)),
        ("circular_pad", (3, 3, 3), ([1, 1], None, None, torch.channels_last)),
        ("circular_pad_backward", (3,), ([1, 1, 1, 1],)),
        ("circular_pad_backward", (3, 3, 3), ([1, 1], None, torch.channels_last)),
        ("transdata", (3,), ("ND", "FRACTAL_NZ")),
        ("confusion_transpose", (3, 3), ("ND2ND_210",)),
    ],
)
def test_vmap_s_dim_does_not_make_up_for_a_missing_one(name, shape, args):
    with pytest.raises(RuntimeError, match=f"{name}: expected"):
        func.vmap(lambda x: getattr(torch.ops.layoutops, name)(x, *args))(torch.ones(4, *shape))


@every_call
def test_gradients_on_the_device_equal_the_cpu_s(sample, device, backend):
    x = sample.input(dtype=torch.float32).requires_grad_()
    grad = torch.randn(sample(x).shape)
    (expected,) = torch.autograd.grad(as_matrix(sample)(x.double()), x, grad.double())
    x = x.detach().to(device).requires_grad_()
    (ours,) = torch.autograd.grad(sample(x), x, grad.to(device))
    assert_close(ours.cpu(), expected)


@every_op
def test_grad_modes(sample):
    x = sample.input().requires_grad_()
    with torch.no_grad():
        assert not sample(x).requires_grad
    with torch.inference_mode():
        assert_same_bits(sample(sample.input()), sample(x))
    assert not sample(x.detach()).requires_grad


@every_op
def test_the_result_may_be_changed_in_place_and_the_input_is_not_kept(sample):
    x, saved = sample.input().requires_grad_(), []
    (expected,) = torch.autograd.grad(sample(x).sum() * 2, x)
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda packed: packed):
        out = sample(x)
    assert not saved
    assert_close(torch.autograd.grad(out.mul_(2).sum(), x)[0], expected)


@every_op
def test_conj_and_neg_bits_are_resolved(sample, backend):
    x = sample.input(dtype=torch.complex64)
    for lazy in (x.conj(), x.conj().imag):
        assert lazy.is_conj() or lazy.is_neg()
        expected = sample(lazy.resolve_conj().resolve_neg())
        for out in (sample(lazy), sample(lazy.detach().requires_grad_())):
            assert not out.is_conj()
            assert not out.is_neg()
            assert_same_bits(out, expected)


@every_op
def test_a_zero_tensor_without_storage_is_read_as_zeros(sample):
    """Forward-mode AD hands these out for tangents that it knows to be zero."""
    x = torch._efficientzerotensor(sample.shape)
    assert_same_bits(sample(x), sample(torch.zeros(sample.shape)))
