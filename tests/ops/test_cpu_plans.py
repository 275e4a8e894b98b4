"""Kinds of CPU plan that random geometries rarely reach. Each case shows that it took its route."""

import pytest
import torch
from support import oracles
from support.tensors import Storage, assert_same_bits, assert_same_sums, make

import torch_layoutops as lo
from torch_layoutops._backends import cpu
from torch_layoutops._tiling.cpu import Program

CPU = torch.device("cpu")
OPS = torch.ops.layoutops


@pytest.fixture
def printed(monkeypatch, device):
    """The text of every plan that the test makes."""
    if device != CPU:
        pytest.skip("these are the CPU's plans")
    texts, encode = [], Program.encode
    monkeypatch.setattr(Program, "encode", lambda plan: texts.append(str(plan)) or encode(plan))
    cpu._plan.cache_clear()
    return texts


def assert_route(printed, *marks):
    if lo.backend_for(torch.empty(0)) == "cpu":
        for mark in marks:
            assert mark in "\n".join(printed)


def guarded_input(shape, dtype, side, terms=False):
    strides = torch.empty(shape, device="meta").stride()
    return make(shape, dtype, Storage(strides, 0, side, 1), CPU, terms)


@pytest.mark.kernels
@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
class TestRoutes:
    @pytest.mark.parametrize("side", ["before", "after"])
    @pytest.mark.parametrize(
        ("channels", "size", "kernel", "dilation", "pad", "stride", "layout", "marks"),
        [
            (40, (28, 28), (3, 3), (1, 1), 1, (2, 2), "ncl", ["ZIP", "mask=", "ways=2"]),
            (3, (60, 108), (7, 7), (1, 1), 3, (3, 3), "nlc", ["TRANSPOSE INPUT", "ways=3"]),
            (1, (64, 96), (32, 32), (1, 1), 0, (16, 32), "ncl", ["ways=9"]),
            (2, (5, 40), (2, 3), (1, 30), 20, (1, 1), "ncl", ["mask="]),
            (1, (56, 56), (27, 27), (1, 1), 13, (1, 1), "nlc", ["SUM INPUT"]),
            (64, (7, 7), (3, 3), (1, 1), 1, (2, 2), "ncl", ["TRANSPOSE SCRATCH"]),
            (9, (96, 96), (3, 3), (1, 1), 1, (1, 1), "ncl", ["src_ahead="]),
        ],
        ids=["stride 2", "tokens", "few windows", "wide dilation", "huge tokens", "lanes", "cold"],
    )
    def test_fold_and_unfold(
        self, printed, dtype, side, channels, size, kernel, dilation, pad, stride, layout, marks
    ):
        window = kernel, dilation, [(pad, pad)] * 2, stride
        image, host = guarded_input((1, channels, *size), dtype, side)
        columns = lo.unfold(image, *window, layout=layout)
        assert_same_bits(columns, oracles.unfold(host, *window, layout=layout))
        columns, host = guarded_input(columns.shape, dtype, side, terms=True)
        folded = lo.fold(columns, size, *window, layout=layout)
        assert_same_sums(folded, oracles.fold(host, size, *window, layout=layout))
        assert_route(printed, *marks)

    @pytest.mark.parametrize("width", [4, 8, 15, 32, 47, 64, 65, 200])
    @pytest.mark.parametrize("edge", [1, 2])
    def test_padded_rows_take_one_step(self, printed, dtype, width, edge):
        pad = (edge, edge, 1, 1)
        x, host = guarded_input((3, 5, width), dtype, "after")
        out = lo.circular_pad(x, pad)
        assert_same_bits(out, oracles.circular_pad(host, pad))
        grad, host = guarded_input(out.shape, dtype, "after", terms=True)
        assert_same_sums(
            OPS.circular_pad_backward(grad, pad), oracles.circular_pad_backward(host, pad)
        )
        assert_route(printed, " WRAP", "UNWRAP")

    @pytest.mark.parametrize(
        ("shape", "marks"),
        [((256, 32, 3, 3), ["ways=9"]), ((256, 176, 5, 5), ["dst_ahead="])],
        ids=["3x3", "cold 5x5"],
    )
    def test_weights_whose_rows_share_cache_sets(self, printed, dtype, shape, marks):
        x, host = guarded_input(shape, dtype, "after")
        packed = lo.transdata(x, "NCHW", "FRACTAL_Z", c0=16)
        assert_same_bits(packed, oracles.pack(host, "FRACTAL_Z"))
        assert_same_bits(lo.transdata(packed, "FRACTAL_Z", "NCHW", shape=shape), host)
        assert_route(printed, "COPY INPUT+0 -> SCRATCH", *marks)
