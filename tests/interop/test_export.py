import copy
import io

import pytest
import torch
from torch import nn
from torch.export import Dim

import torch_layoutops as lo

from .test_compile import SIZES, every_op, stock_model, third_party
from .watching import Calling

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
    pytest.mark.xdist_group("export"),  # or each worker would export every program
]

# Named ranges fail the export if an op puts any condition of its own on a size.
DYNAMIC = ({0: Dim("n", max=16), 2: Dim("h", min=17, max=256), 3: Dim("w", min=17, max=256)},)
SHAPES = [(n, 3, h, w) for n, h, w in SIZES]


def windows(x):
    columns = lo.unfold(x, (3, 2), dilation=(1, 2), padding=(1, 0), stride=2)
    return columns, lo.fold(columns, x.shape[-2:], (3, 2), (1, 2), (1, 0), 2)


def volumes(x):
    x = x.unsqueeze(1)
    columns = lo.unfold(x, (2, 2, 3), padding=((0, 1), 0, 1))
    return lo.fold(columns, x.shape[-3:], (2, 2, 3), padding=((0, 1), 0, 1), reduce="mean")


def pads(x):
    return (
        lo.circular_pad(x, (-1, 2, 3, -2)),
        lo.circular_pad(x, (40, 0, -1, -1, 1, 1)),
        lo.circular_pad(x, (1, 1), memory_format=torch.channels_last),
    )


def activations(x):
    packed = lo.transdata(x, "NCHW", "NC1HWC0")
    return packed, lo.transdata(packed, "NC1HWC0", "NCHW", shape=x.shape)


def weights(x):
    packed = lo.transdata(x, "NCHW", "FRACTAL_Z")
    return packed, lo.transdata(packed, "FRACTAL_Z", "NCHW", shape=x.shape)


def adjoints(x):
    ops = torch.ops.layoutops
    return (
        ops.circular_pad_backward(x, (2, -1, 1, 1)),
        ops.confusion_transpose_backward(x[0], "ND2ND_210"),
    )


def products(x):
    window = {
        "kernel_size": 2,
        "padding": [(1, 0), 1],
        "stride": (1, 2),
        "padding_mode": ["zeros", "reflect"],
    }
    query = lo.circular_pad(x, (0, 1))[..., ::2]
    weights = lo.correlate(x, query, **window)
    return lo.splat(lo.aggregate(x, weights, **window) / 9, weights / 9, x.shape[2:], **window)


FUNCTIONS = [every_op, pads, adjoints, products]
FUNCTIONS += [
    pytest.param(f, marks=pytest.mark.slow) for f in (windows, volumes, activations, weights)
]


def export(module, **options):
    return torch.export.export(module, (torch.randn(SHAPES[0]),), dynamic_shapes=DYNAMIC, **options)


def namespaces(program):
    """Of the ops that a program calls, Python's arithmetic on sizes aside."""
    return {
        node.target.namespace for node in program.graph.nodes if hasattr(node.target, "namespace")
    }


def assert_matches(run, reference, **tolerances):
    for shape in SHAPES:
        x = torch.randn(shape)
        torch.testing.assert_close(run(x), reference(x), **tolerances)


def onnx_runner(serialized):
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(serialized, providers=["CPUExecutionProvider"])

    def run(x):
        feed = {session.get_inputs()[0].name: x.numpy()}
        outputs = tuple(map(torch.from_numpy, session.run(None, feed)))
        return outputs if len(outputs) > 1 else outputs[0]

    return run


def in_onnxruntime(exportable, *args, **options):
    pytest.importorskip("onnxscript")
    model = torch.onnx.export(exportable, args, dynamo=True, verbose=False, **options).model_proto
    run = onnx_runner(model.SerializeToString())
    run.nodes = [node.op_type for node in model.graph.node]
    return run


announced = pytest.mark.skipif(
    torch.__version__ < "2.8", reason="its exporter does not say that it runs"
)


@pytest.fixture(scope="module", params=FUNCTIONS, ids=lambda function: function.__name__)
def exported(request):
    """A function, its program as loaded from a file, and that program decomposed."""
    file = io.BytesIO()
    torch.export.save(export(Calling(request.param)), file)
    file.seek(0)
    program = torch.export.load(file)
    return request.param, program, program.run_decompositions(lo.decompositions())


def test_a_saved_program_runs_our_ops_at_any_size(exported):
    function, program, _ = exported
    assert "layoutops" in namespaces(program)
    assert_matches(program.module(), function, rtol=0, atol=0)


def test_decompositions_leave_only_aten(exported):
    function, _, decomposed = exported
    assert namespaces(decomposed) == {"aten"}
    assert_matches(decomposed.module(), function, check_stride=True)


@announced
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_onnx_takes_direct_calls_with_dynamic_sizes(function):
    module, x = Calling(function).eval(), torch.randn(SHAPES[0])
    assert_matches(in_onnxruntime(module, x, dynamic_shapes=DYNAMIC), function)


@pytest.mark.filterwarnings("ignore:Constant folding")
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_so_does_the_torchscript_exporter(function):
    file, axes = io.BytesIO(), {"x": {0: "n", 2: "h", 3: "w"}}
    module, x = Calling(function), torch.randn(SHAPES[0])
    pytest.importorskip("onnx")
    torch.onnx.export(module, (x,), file, dynamo=False, input_names=["x"], dynamic_axes=axes)
    assert_matches(onnx_runner(file.getvalue()), function)


# name: (module, input shape, its nodes that are not mere bookkeeping)
NODES = {
    "fold": (lo.nn.Fold((7, 8), (3, 2), (1, 2), (1, 0), 2), (2, 12, 12), ["Col2Im"]),
    "fold_unbatched": (lo.nn.Fold(4, 2), (8, 9), ["Col2Im"]),
    "fold_1d_same": (lo.nn.Fold([6], 4, padding="same", layout="nlc"), (2, 6, 8), ["Col2Im"]),
    "fold_3d": (lo.nn.Fold((3, 4, 5), 2, padding=(1, 0, (0, 1))), (2, 16, 60), ["Col2Im"] * 2),
    "pad": (lo.nn.CircularPad2d((1, 2, 3, 0)), (2, 3, 4, 5), ["Pad"]),
    "pad_crops_first": (lo.nn.CircularPad1d((-1, 2)), (1, 4), ["Pad"]),
    "pad_mixed": (
        lo.nn.CircularPad2d(1, mode=("constant", "circular"), value=5),
        (2, 3, 4),
        ["Pad"] * 2,
    ),
    "pad_any_rank": (Calling(lambda x: lo.circular_pad(x, (2, 1))), (2, 2, 2, 2, 3), ["Pad"]),
}


@announced
@pytest.mark.parametrize("name", NODES)
def test_onnx_gets_its_own_nodes(name):
    module, shape, expected = NODES[name]
    x = torch.randn(shape)
    run = in_onnxruntime(module.eval(), x)
    torch.testing.assert_close(run(x), module(x))
    assert [
        n for n in run.nodes if n.startswith(("Col2Im", "Pad", "Scatter", "Gather"))
    ] == expected


def test_onnx_gets_them_from_a_program_too():
    module = Calling(lambda x: windows(lo.circular_pad(x, (1, 1, 1, 1)))[1])
    program = export(module)
    routes = [program.run_decompositions(lo.decompositions())]
    for exportable in routes + [program] * (torch.__version__ >= "2.8"):
        run = in_onnxruntime(exportable)
        assert {"Col2Im", "Pad"} <= set(run.nodes)
        assert_matches(run, module)


def test_the_table_has_every_op_and_is_the_callers_own():
    lo.decompositions().clear()
    assert {op.name().removeprefix("layoutops::") for op in lo.decompositions()} == {
        *("col2im", "im2col", "circular_pad", "circular_pad_backward", "transdata"),
        *("confusion_transpose", "confusion_transpose_backward", "format_cast", "permute"),
        *("pad", "pad_backward", "from_pixels", "from_planes", "aggregate", "correlate", "splat"),
    }


@pytest.mark.parametrize("strict", [False, True])
def test_converted_and_patched_models_export_as_stock(strict):
    if strict and torch.__version__ < "2.8":
        pytest.skip("this torch's strict export cannot be told from torch.compile")
    stock = stock_model()
    # Stock's ops may put conditions on a size, which a named range would refuse.
    options = {"dynamic_shapes": (dict.fromkeys(DYNAMIC[0], Dim.DYNAMIC),), "strict": strict}
    example = (torch.randn(SHAPES[0]),)
    converted = torch.export.export(lo.convert(copy.deepcopy(stock)), example, **options)
    with lo.patch():
        patched = torch.export.export(Calling(third_party), example, **options)
    for program, reference in ((converted, stock), (patched, third_party)):
        assert namespaces(program) == {"aten"}
        assert_matches(program.module(), reference)


@pytest.mark.parametrize("strict", [False, True])
def test_what_stock_refuses_exports_as_our_op(strict):
    model = lo.convert(nn.Sequential(nn.CircularPad1d(5), nn.Unfold(1)))
    x = torch.arange(6).view(1, 2, 3)
    program = torch.export.export(model, (x,), strict=strict)
    assert torch.equal(program.module()(x), model(x))


def test_onnx_takes_a_converted_or_patched_model_as_it_is():
    stock, x = stock_model()[:2].eval(), torch.randn(SHAPES[0])
    ours = nn.Sequential(lo.convert(copy.deepcopy(stock)), Calling(third_party)).eval()
    with lo.patch():
        run = in_onnxruntime(ours, x)
    torch.testing.assert_close(run(x), third_party(stock(x)))


def test_decomposed_pads_keep_a_fill_of_negative_zero_even_if_they_read_nothing():
    class Pads(torch.nn.Module):
        def forward(self, x):
            sides = (1, 1, 1, 1), (-4, 2, 1, 1)
            return [
                lo.pad(x, each, ["constant"] * 2, fill) for each in sides for fill in (None, -0.0)
            ]

    x = torch.ones(1, 1, 4)
    program = torch.export.export(Pads(), (x,)).run_decompositions(lo.decompositions())
    assert [out[0, 0, 0].signbit().item() for out in program.module()(x)] == [False, True] * 2
