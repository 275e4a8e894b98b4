"""Every op under opcheck, meta tensors, torch.compile, torch.export and the tracers."""

import io
import pickle

import pytest
import torch
from support.samples import FIRST_SAMPLES, SAMPLES, every_sample
from support.tensors import assert_same_bits
from torch.testing import assert_close

import torch_layoutops as lo
from torch_layoutops import fold, pad


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("sample", FIRST_SAMPLES, ids=lambda sample: sample.name)
def test_opcheck(sample):
    x = sample.input(dtype=torch.float32).requires_grad_()
    assert set(torch.library.opcheck(sample.op, (x, *sample.args)).values()) == {"SUCCESS"}


@every_sample
def test_meta_tensors_get_the_real_shape_and_strides(sample):
    x = sample.input(dtype=torch.bfloat16)
    real, meta = sample(x), sample(x.to("meta"))
    assert meta.is_meta
    assert (meta.shape, meta.stride(), meta.dtype) == (real.shape, real.stride(), real.dtype)


def test_compile_fullgraph_forward_and_backward():
    """tests/interop has Inductor's turn."""
    inputs = [sample.input(dtype=torch.float32).requires_grad_() for sample in SAMPLES]
    calls = [(sample.op, sample.args) for sample in SAMPLES]

    def run(inputs):
        return [op(x, *args) for (op, args), x in zip(calls, inputs, strict=True)]

    eager, compiled = run(inputs), torch.compile(run, fullgraph=True, backend="aot_eager")(inputs)
    assert_close(compiled, eager)
    grads = [torch.randn_like(out) for out in eager]
    assert_close(*(torch.autograd.grad(outs, inputs, grads) for outs in (compiled, eager)))


class Wrappers(torch.nn.Module):
    """Every public function, with arguments computed from the input's sizes."""

    def forward(self, x):
        n, c, h, w = x.shape
        x = lo.pad(lo.circular_pad(x, (1, 2)), (-1, -2, 1, -1), ("circular", "constant"), 5)
        columns = lo.unfold(x, 3, padding="same", layout="nlc")
        x = lo.fold(columns, (h, w), 3, padding="same", reduce="mean", layout="nlc")
        x = lo.transdata(lo.transdata(x, "NCHW", 3), "NC1HWC0", "NCHW", shape=x.shape)
        packed = lo.transdata(x, "ND", "FRACTAL_NZ", c0=16)
        return lo.confusion_transpose(packed, "NZ2ND_0213", (n, c, h, w))


SIZES = [(2, 11, 21, 19), (3, 12, 40, 35), (5, 13, 18, 50)]


def test_the_wrappers_compile_to_one_graph_for_all_sizes():
    compiled = torch.compile(Wrappers(), fullgraph=True, dynamic=True, backend="aot_eager")
    for turn, size in enumerate(SIZES):
        x = torch.randn(size, requires_grad=True)
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            outs = compiled(x), Wrappers()(x)
        assert_same_bits(*outs)
        assert_same_bits(*(torch.autograd.grad(out, x, outs[1])[0] for out in outs))


@pytest.mark.parametrize("strict", [False, True])
def test_the_wrappers_export_with_symbolic_sizes(strict):
    dims = dict.fromkeys(range(4), torch.export.Dim.DYNAMIC)
    example = (torch.randn(SIZES[0]),)
    program = torch.export.export(Wrappers(), example, dynamic_shapes=(dims,), strict=strict)
    for size in SIZES[1:]:
        x = torch.randn(size)
        assert_same_bits(program.module()(x), Wrappers()(x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "error::torch.jit.TracerWarning")
def test_a_saved_trace_is_right_at_other_sizes():
    def strided(x):
        columns = lo.unfold(x, 3, padding="same", stride=2)
        image = lo.fold(columns, x.shape[-2:], 3, padding="same", stride=2)
        wide = lo.circular_pad(image, (x.shape[-1] // 2, 0), memory_format=torch.channels_last)
        return columns, wide, Wrappers()(x)

    torch.jit.save(torch.jit.trace(strided, torch.randn(1, 2, 16, 16)), file := io.BytesIO())
    file.seek(0)
    traced = torch.jit.load(file)
    assert traced(torch.ones(1, 2, 17, 17))[0].shape == (1, 18, 81)
    for size in SIZES:
        x = torch.randn(size)
        assert_close(traced(x), strided(x), rtol=0, atol=0, check_stride=True)


def test_fx_records_the_functions_whole_under_any_name():
    def function(x):
        cover = fold(torch.ones(1, 9, 1), x.shape[:2], 3, padding=1, stride=99)
        x = pad(pad(x, (1, 1), "circular"), [0, x.shape[0]], memory_format=torch.channels_last)
        return cover, Wrappers().forward(x)

    pickled = pickle.dumps(torch.fx.symbolic_trace(function))
    assert b"_functional" not in pickled
    for size in SIZES:
        x = torch.randn(size)
        assert_close(pickle.loads(pickled)(x), function(x), rtol=0, atol=0)


def test_func_transforms_inside_a_compiled_function():
    def derivatives(x):
        def loss(x):
            return lo.pad(x.sin(), (1, 2, 1, 1), ("circular", "constant"), 5).sin().sum()

        return torch.func.grad(loss)(x), torch.func.jvp(loss, (x,), (x.cos(),))[1]

    x = torch.randn(3, 4)
    assert_close(torch.compile(derivatives, fullgraph=True, backend="aot_eager")(x), derivatives(x))
