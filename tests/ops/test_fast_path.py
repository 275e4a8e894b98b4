"""Calls on plain CPU tensors skip the dispatcher, and repeated ones the checks. None may notice."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.tensors import assert_same_bits
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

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


def test_a_repeat_tells_strides_dtypes_and_offsets_apart():
    base = torch.arange(80.0)
    square = base[:36].view(1, 6, 6)
    inputs = square, square.mT, base[7:43].view(1, 6, 6), square.int(), square.double()
    for x in inputs * 3:
        assert_same_bits(lo.circular_pad(x, (1, 2, 2, 1)), F.pad(x, (1, 2, 2, 1), "circular"))


def test_a_repeat_is_a_fresh_tensor_like_the_first():
    x = torch.ones(2, 3, 4, 5).to(memory_format=torch.channels_last)
    first, *later = (lo.circular_pad(x, (1, 1), memory_format=torch.preserve_format) for _ in "123")
    assert len({out.data_ptr() for out in (first, *later)}) == 3
    assert all(out.stride() == first.stride() and out._base is None for out in later)
    assert later[0].resize_(1000).numel() == 1000
    with torch.inference_mode():
        assert lo.circular_pad(x, (1, 1), memory_format=torch.preserve_format).is_inference()


def test_a_repeat_keeps_the_sign_of_a_zero_fill():
    for value in (0.0, -0.0) * 2:
        out = lo.pad(torch.ones(2), (1, 0), ["constant"], value)
        assert_same_bits(out, torch.tensor([value, 1, 1]))


def test_a_repeat_checks_the_storage():
    x = torch.ones(9)[1:]
    for _ in range(2):
        lo.circular_pad(x, (1, 1))
    x.untyped_storage().resize_(32)
    with pytest.raises(RuntimeError, match="freed or shrunk"):
        lo.circular_pad(x, (1, 1))


def test_a_repeat_follows_the_environment(environment, monkeypatch):
    x = torch.arange(3)
    environment()
    for _ in range(2):
        lo.circular_pad(x, (1, 1))
    monkeypatch.delattr("torch_layoutops._backends.cpu.kernels.run")
    environment(LAYOUTOPS_BACKEND="portable")
    assert lo.circular_pad(x, (1, 1)).tolist() == [2, 0, 1, 2, 0]


@pytest.mark.parametrize("equal", [1.0, True, (1.0, 1), np.float64(5e-324)], ids=repr)
def test_a_remembered_argument_does_not_vouch_for_another_type(equal):
    """The last has the bytes of an int64 1."""
    x = torch.ones(1, 1, 2, 2)
    for kernel in (1, (1, 1), np.int64(1)):
        assert lo.unfold(x, kernel).shape == (1, 1, 4)
    with pytest.raises(TypeError):
        lo.unfold(x, equal)


def test_a_list_is_read_again_on_every_call():
    x, kernel = torch.ones(1, 1, 3, 3), [1, 1]
    assert lo.unfold(x, kernel).shape == (1, 1, 9)
    kernel[0] = 3
    assert lo.unfold(x, kernel).shape == (1, 3, 3)


def test_a_repeat_tells_shapes_of_one_size_apart():
    shapes = [(n, 720 // n) for n in (1, 2, 3, 4, 5, 6, 8, 9, 10, 12)]
    for shape in shapes * 2 + shapes[::-1]:
        x = torch.arange(720).view(shape)
        assert_same_bits(lo.circular_pad(x, (1, 2)), F.pad(x, (1, 2), "circular"))


def test_a_repeat_is_recorded_only_where_a_first_call_is():
    leaf = torch.ones(3, requires_grad=True)
    for _ in range(3):
        assert not lo.circular_pad(leaf.detach(), (2, 0)).requires_grad
        for off in (torch.no_grad, torch.inference_mode, torch._C._AutoDispatchBelowAutograd):
            with off():
                assert not lo.circular_pad(leaf, (2, 0)).requires_grad
        (grad,) = torch.autograd.grad(lo.circular_pad(leaf, (2, 0)).sum(), leaf)
        assert grad.tolist() == [1, 2, 2]


def _called_before(x):
    call = partial(lo.circular_pad, pad=(1, 0))
    for _ in range(3):
        call(x)
    return call


def test_a_repeat_reads_lazy_bits():
    x = torch.tensor([1 + 2j, 3 + 4j])
    call = _called_before(x)
    assert call(x.conj()).tolist() == [3 - 4j, 1 - 2j, 3 - 4j]
    assert call(torch._neg_view(x)).tolist() == [-3 - 4j, -1 - 2j, -3 - 4j]


@pytest.mark.parametrize("base", [TorchFunctionMode, TorchDispatchMode])
def test_a_mode_sees_a_repeat(base):
    seen = []

    def note(self, op, types, args=(), kwargs=None):
        seen.append(str(op))
        return op(*args, **(kwargs or {}))

    hook = "__torch_function__" if base is TorchFunctionMode else "__torch_dispatch__"
    x = torch.ones(2)
    call = _called_before(x)
    with type("Noting", (base,), {hook: note})():
        call(x), call(x)
    assert seen == ["layoutops.circular_pad.default"] * 2


@pytest.mark.parametrize("other_thread", [False, True])
def test_a_profile_shows_a_repeat(other_thread):
    x = torch.ones(2)
    call = _called_before(x)
    if other_thread and torch.__version__ < "2.8":
        pytest.skip("its profiler follows only one thread")
    options = torch.profiler._ExperimentalConfig(
        **{"profile_all_threads": True} if other_thread else {}
    )
    with (
        ThreadPoolExecutor(1) as pool,
        torch.profiler.profile(experimental_config=options) as profile,
    ):
        pool.submit(call, x).result() if other_thread else call(x)
    assert "layoutops::circular_pad" in {event.name for event in profile.events()}


@pytest.mark.filterwarnings("ignore:.*(beta|prototype).*")
def test_a_repeat_meets_tensors_with_no_sizes_or_strides():
    x = torch.arange(32.0).view(2, 4, 4) + 1
    call = _called_before(x)
    nested = torch.nested.as_nested_tensor(list(x))
    for other in (x.to_sparse_csr(), nested):
        with pytest.raises(RuntimeError, match="circular_pad"):
            call(other)
    for _ in range(2):
        mapped = torch.vmap(call)(nested)
        assert_same_bits(torch.stack(mapped.unbind()), F.pad(x, (1, 0), "circular"))


def test_a_repeat_keeps_no_tensor_alive():
    x = torch.ones(5)
    _called_before(x)
    alive = weakref.ref(x)
    del x
    assert alive() is None
