"""Every op on random geometries, dtypes and strides, against the oracles, on every back end."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import oracles, strategies
from support.oracles import HEAD_SCENES, PLAIN_SCENES
from support.tensors import (
    CHANNELS_LAST,
    HALVES,
    INEXACT,
    assert_fresh,
    assert_same_bits,
    assert_same_sums,
    make,
)

import torch_layoutops as lo

pytestmark = pytest.mark.kernels

OPS = torch.ops.layoutops

window_ops = pytest.mark.parametrize("op", ["col2im", "im2col"])
pad_ops = pytest.mark.parametrize("op", ["pad", "pad_backward"])
every_pair = pytest.mark.parametrize(
    "pair", strategies.FORMAT_PAIRS, ids=lambda p: f"{p[0] or p[2]}-{p[1] or p[2]}"
)
every_scene = pytest.mark.parametrize("scene", [*HEAD_SCENES, *PLAIN_SCENES])


class Checker:
    """Draws a call and its input, and compares each back end's result with the oracle's."""

    def __init__(self, device, each_backend):
        self.device, self.each_backend = device, each_backend

    def input(self, data, shape, dtype, adds=False):
        return make(shape, dtype, data.draw(strategies.storages(shape)), self.device, terms=adds)

    def compare(self, op, x, host, args, expected, adds=False, layout=None):
        for _ in self.each_backend():
            out = op(x, *args)
            (assert_same_sums if adds else assert_same_bits)(out, expected)
            assert_fresh(out, x, layout or torch.contiguous_format)
        assert_same_bits(x, host)

    def windows(self, op, data, large):
        call = data.draw(strategies.window_calls(large))
        dtype, layout = data.draw(strategies.dtypes()), data.draw(st.sampled_from(["ncl", "nlc"]))
        reduce = data.draw(st.sampled_from(["sum", "sum", "mean"])) if dtype in INEXACT else "sum"
        adds, args = op == "col2im" or reduce == "mean", (*call.op_window, reduce, layout)
        if op == "col2im":
            x, host = self.input(data, call.columns_shape(layout), dtype, adds)
            expected = oracles.fold(host, call.size, *call.window, reduce, layout)
            self.compare(OPS.col2im, x, host, (call.size, *args), expected, adds)
        else:
            x, host = self.input(data, call.image_shape, dtype, adds)
            expected = oracles.unfold(host, *call.window, reduce, layout)
            self.compare(OPS.im2col, x, host, args, expected, adds)

    def pad(self, op, data, large):
        call, dtype = data.draw(strategies.pad_calls(large)), data.draw(strategies.dtypes())
        adds, args = op == "pad_backward", (call.pad, call.modes)
        x, host = self.input(data, call.padded_shape if adds else call.shape, dtype, adds)
        layout = data.draw(st.sampled_from([None, CHANNELS_LAST.get(x.dim())]))
        if not adds:
            fills = st.sampled_from([None, 0.0, 5.0, 2.7])
            args += (data.draw(fills) if "constant" in call.modes else None,)
        expected = getattr(oracles, op)(host, *args)
        self.compare(getattr(OPS, op), x, host, (*args, layout), expected, adds, layout)

    def transdata(self, pair, data, large):
        sizes, src, dst = data.draw(strategies.format_calls(*pair, large))
        stored, _ = oracles.places(src.name, sizes, *src[1:])
        # All of the input is random, its padding too.
        x, host = self.input(data, stored, data.draw(strategies.dtypes()))
        expected = oracles.pack(oracles.unpack(host, sizes, *src), *dst)
        args = src.name, dst.name, *strategies.transdata_options(sizes, src, dst)
        self.compare(OPS.transdata, x, host, args, expected)

    def scene(self, scene, data, large):
        backward = data.draw(st.booleans())
        if scene in HEAD_SCENES:
            shape = data.draw(strategies.head_shapes(large))
            stored = oracles.scene_input_shape(scene, shape, backward)
        else:
            rank = data.draw(st.sampled_from(PLAIN_SCENES[scene][0]))
            shape, stored = None, data.draw(strategies.plain_shapes(rank, large))
        x, host = self.input(data, stored, data.draw(strategies.dtypes()))
        op = OPS.confusion_transpose_backward if backward else lo.confusion_transpose
        expected = oracles.confusion_transpose(host, scene, shape, backward)
        self.compare(op, x, host, (scene, shape), expected)


@pytest.fixture
def check(device, each_backend):
    return Checker(device, each_backend)


@window_ops
@strategies.effort(1.5)
@given(data=st.data())
def test_small_windows(op, check, data):
    check.windows(op, data, large=False)


@window_ops
@strategies.effort(0.4)
@given(data=st.data())
def test_large_windows(op, check, data):
    check.windows(op, data, large=True)


@pad_ops
@strategies.effort(2)
@given(data=st.data())
def test_small_pads(op, check, data):
    check.pad(op, data, large=False)


@pad_ops
@strategies.effort(0.4)
@given(data=st.data())
def test_large_pads(op, check, data):
    check.pad(op, data, large=True)


@every_pair
@strategies.effort(0.25)
@given(data=st.data())
def test_small_transdata(pair, check, data):
    check.transdata(pair, data, large=False)


@every_pair
@strategies.effort(0.05)
@given(data=st.data())
def test_large_transdata(pair, check, data):
    check.transdata(pair, data, large=True)


@every_scene
@strategies.effort(0.25)
@given(data=st.data())
def test_small_confusion_transposes(scene, check, data):
    check.scene(scene, data, large=False)


@every_scene
@strategies.effort(0.05)
@given(data=st.data())
def test_large_confusion_transposes(scene, check, data):
    check.scene(scene, data, large=True)


@strategies.effort(0.6)
@given(data=st.data())
def test_fold_and_unfold_equal_stock_bit_for_bit(check, data):
    large = data.draw(st.integers(0, 7)) == 7
    call = data.draw(strategies.window_calls(large, ranks=[2], symmetric=True))
    stock_dtypes = [torch.float32, *HALVES, torch.float64, torch.complex64, torch.complex128]
    dtype = data.draw(st.sampled_from([*stock_dtypes, torch.bool]))
    args = call.kernel, call.dilation, [before for before, _ in call.padding], call.stride

    x, host = check.input(data, call.columns_shape(), dtype, adds=True)
    stock = F.fold(host.float() if dtype in HALVES else host, call.size, *args).to(dtype)
    check.compare(lo.fold, x, host, (call.size, *args), stock, adds=True)

    x, host = check.input(data, call.image_shape, dtype, adds=True)
    check.compare(lo.unfold, x, host, args, F.unfold(host, *args), adds=True)
