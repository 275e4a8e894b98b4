"""Every op under opcheck, meta tensors, torch.compile and torch.export."""

import pytest
import torch
from support.samples import FIRST_SAMPLES, SAMPLES, every_sample
from support.tensors import assert_same_bits
from torch.testing import assert_close

import torch_layoutops as lo


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@every_sample
def test_opcheck(sample):
    x = sample.input(dtype=torch.float32).requires_grad_()
    assert set(torch.library.opcheck(sample.op, (x, *sample.args)).values()) == {"SUCCESS"}


@every_sample
def test_meta_tensors_get_the_real_shape_and_strides(sample):
    x = sample.input(dtype=torch.bfloat16)
    real, meta = sample(x), sample(x.to("meta"))
    assert meta.is_meta
    assert (meta.shape, meta.stride(), meta.dtype) == (real.shape, real.stride(), real.dtype)


@pytest.mark.parametrize(
    ("compiler", "samples"),
    [("aot_eager", SAMPLES), ("inductor", FIRST_SAMPLES)],
    ids=["aot", "inductor"],
)
def test_compile_fullgraph_forward_and_backward(compiler, samples):
    inputs = [sample.input(dtype=torch.float32).requires_grad_() for sample in samples]
    calls = [(sample.op, sample.args) for sample in samples]

    def run(inputs):
        return [op(x, *args) for (op, args), x in zip(calls, inputs, strict=True)]

    eager, compiled = run(inputs), torch.compile(run, fullgraph=True, backend=compiler)(inputs)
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


def test_func_transforms_inside_a_compiled_function():
    def derivatives(x):
        def loss(x):
            return lo.pad(x.sin(), (1, 2, 1, 1), ("circular", "constant"), 5).sin().sum()

        return torch.func.grad(loss)(x), torch.func.jvp(loss, (x,), (x.cos(),))[1]

    x = torch.randn(3, 4)
    assert_close(torch.compile(derivatives, fullgraph=True, backend="aot_eager")(x), derivatives(x))
