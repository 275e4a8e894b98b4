"""The Triton kernels under Triton's interpreter. scripts/test-triton runs these."""

import os
import random
from math import prod

import pytest
import torch
from support.products import drawn_call
from support.samples import every_sample
from support.tensors import assert_same_bits

import torch_layoutops as lo

pytestmark = pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") != "1", reason="not interpreted")


@every_sample
@pytest.mark.parametrize("offsets", [32, 64])
def test_samples_have_the_cpu_kernels_bits(sample, offsets, use_backend, monkeypatch):
    if offsets == 64:
        monkeypatch.setattr("torch_layoutops._backends.triton.launch._NARROW", 0)
    x = sample.input(dtype=torch.bfloat16 if offsets == 64 else torch.float32)
    use_backend("native")
    expected = sample(x)
    use_backend("triton")
    is_mean_unfold = sample.name == "im2col" and "mean" in sample.args
    assert lo.explain(sample.op, x, *sample.args).backend == ("triton", "portable")[is_mean_unfold]
    assert_same_bits(sample(x), expected)


@pytest.mark.parametrize("op", ["aggregate", "correlate", "splat"])
@pytest.mark.parametrize("seed", range(8))
def test_drawn_products(op, seed, backend):
    rng = random.Random(f"{op}{seed}")
    torch.manual_seed(seed)
    while prod((call := drawn_call(rng)).window[0]) * prod(call.query_shape) > 8000:
        pass
    first, second = map(list, call.shapes(op))
    if op != "correlate" and seed % 3 == 0:
        second[0] = second[-1] = 1
    dtype = (torch.float32, torch.bfloat16, torch.float16, torch.float64)[seed % 4]
    x = torch.randint(-9, 10, first).to(dtype)
    other = torch.randint(-9, 10, second[::-1]).to(dtype).permute(*range(len(second))[::-1])
    function, arguments = getattr(lo, op), call.arguments(op)
    assert lo.explain(function, x, other, **arguments).backend == "triton"
    assert torch.equal(function(x, other, **arguments), call.expected(op, x, other).to(dtype))


@pytest.mark.slow
def test_offsets_past_32_bits(backend):
    x = torch.empty(2**32 + 8, dtype=torch.uint8).as_strided((2, 3), (2**32 + 1, 1))
    x.copy_(torch.tensor([[1, 2, 3], [4, 5, 6]]))
    assert lo.circular_pad(x, (1, 0)).tolist() == [[3, 1, 2, 3], [6, 4, 5, 6]]


def test_the_drop_ins_leave_its_tensors_to_stock(backend):
    with lo.patch(), torch.profiler.profile() as profile:
        torch.nn.functional.unfold(torch.ones(1, 1, 4, 4), 2)
    names = {event.name for event in profile.events()}
    assert "aten::im2col" in names and "layoutops::im2col" not in names
