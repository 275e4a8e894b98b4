import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import oracles, strategies
from support.oracles import HEAD_SCENES, PLAIN_SCENES
from support.tensors import assert_fresh, assert_same_bits, make

import torch_layoutops as lo

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("backend")]

every_scene = pytest.mark.parametrize("scene", [*HEAD_SCENES, *PLAIN_SCENES])


def check_against_oracle(scene, data, device, large):
    backward = data.draw(st.booleans())
    if scene in HEAD_SCENES:
        shape = data.draw(strategies.head_shapes(large))
        stored = oracles.scene_input_shape(scene, shape, backward)
    else:
        rank = data.draw(st.sampled_from(PLAIN_SCENES[scene][0]))
        shape, stored = None, data.draw(strategies.plain_shapes(rank, large))
    dtype = data.draw(strategies.dtypes())
    x, host = make(stored, dtype, data.draw(strategies.storages(stored)), device)
    op = torch.ops.layoutops.confusion_transpose_backward if backward else lo.confusion_transpose
    out = op(x, scene, shape)
    assert_same_bits(out, oracles.confusion_transpose(host, scene, shape, backward))
    assert_fresh(out, x)


@every_scene
@strategies.effort(0.25)
@given(data=st.data())
def test_small_calls_match_the_oracle(scene, device, data):
    check_against_oracle(scene, data, device, large=False)


@every_scene
@strategies.effort(0.06)
@given(data=st.data())
def test_large_calls_match_the_oracle(scene, device, data):
    check_against_oracle(scene, data, device, large=True)


def test_splitting_and_merging_heads_is_attention_s_reshape(device):
    batch, heads, length, width = shape = 2, 3, 5, 24
    x = torch.randn(batch, length, heads * width)
    packed = lo.transdata(x.to(device), "ND", "FRACTAL_NZ", c0=16)
    split = lo.confusion_transpose(packed, "NZ2ND_012_WITH_N", shape)
    assert_same_bits(split, x.view(batch, length, heads, width).transpose(1, 2))
    packed = lo.transdata(split, "ND", "FRACTAL_NZ", c0=16)
    assert_same_bits(lo.confusion_transpose(packed, "NZ2ND_012_WITHOUT_N", shape), x)
