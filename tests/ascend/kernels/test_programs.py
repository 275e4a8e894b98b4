"""The ops inside real programs: captured graphs, the drop-ins, and torch_npu's compilers."""

import copy
import warnings
from importlib import import_module
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_layoutops as lo
from torch_layoutops._backends.ascend import runtime

from .test_launch import OPS, sample

NZ = 29
CAPTURED = {
    **OPS,
    "strided": lambda x: lo.unfold(x[..., ::2], 2),
    "tagged_view": lambda x: lo.circular_pad(
        lo.npu.format_cast(x, NZ)[1:] if x.is_npu else x[1:], (1, 1)
    ),
    "filled": lambda x: lo.pad(x, (1, 1, 2, 0), ("circular", "constant"), 3.0),
    "all_fill": lambda x: lo.pad(x[..., :0], (1, 1), ("constant",), 3.0),
}


@pytest.mark.parametrize("name", CAPTURED)
def test_even_a_first_call_can_be_captured(device, environment, name):
    environment()
    x, graph = sample().to(device), torch.npu.NPUGraph()
    # torch_npu asks the device only once, so the stand-in could not show a second time.
    with (
        mock.patch.dict(runtime._measured, clear=True),
        torch.npu.graph(graph),
        mock.patch.object(torch.npu, "get_device_properties", side_effect=LookupError),
    ):
        result = CAPTURED[name](x)
    for seed in (1, 2):
        x.copy_(sample(seed))
        graph.replay()
        assert torch.equal(result.cpu(), CAPTURED[name](sample(seed)))


def test_weights_are_refreshed_under_a_captured_graph(device):
    staged = sample().to(device)
    weight = lo.npu.format_cast(staged, NZ)
    use, refresh = torch.npu.NPUGraph(), torch.npu.NPUGraph()
    with torch.npu.graph(use):
        result = lo.transdata(weight, NZ, "ND")
    with torch.npu.graph(refresh):
        lo.npu.format_cast(staged, NZ, out=weight)
    for seed, update in [
        (1, refresh.replay),
        (2, lambda: lo.npu.format_cast(staged, NZ, out=weight)),
    ]:
        staged.copy_(sample(seed))
        update()
        use.replay()
        assert torch.equal(result.cpu(), sample(seed))


def stock_model():
    return nn.Sequential(nn.CircularPad2d(1), nn.Unfold(3), nn.Fold((6, 10), 3, padding=1))


def our_ops_in(call):
    with torch.autograd.profiler.profile() as profile:
        call()
    return {event.name for event in profile.function_events if "layoutops::" in event.name}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_the_drop_ins_take_effect_with_no_warning(device, capfd, mode):
    x, expected = sample().to(device), stock_model()(sample())
    capfd.readouterr()
    with warnings.catch_warnings(), mode():
        warnings.simplefilter("error")
        assert torch.equal(lo.convert(stock_model())(x).cpu(), expected)
        with lo.patch():
            assert torch.equal(stock_model()(x).cpu(), expected)
            assert capfd.readouterr().err == ""
            assert len(our_ops_in(lambda: stock_model()(x))) == 3


@pytest.mark.parametrize("route", ["converted", "patched"])
def test_a_compiler_that_may_be_the_graph_engine_gets_stock_s_ops(device, route):
    def graph_for(backend, model):
        graphs = []

        def record(graph, inputs):
            graphs.append(graph.code)
            return lambda *_: (x,)

        record.__name__ = backend
        torch.compile(copy.deepcopy(model), backend=record, fullgraph=True)(x)
        return graphs[0]

    torch.compiler.reset()
    x, model = sample().to(device), stock_model()
    with lo.patch() if route == "patched" else torch.no_grad():
        model = lo.convert(model) if route == "converted" else model
        assert "layoutops" not in graph_for("torchair", model)
        assert graph_for("npugraph_ex", model).count("torch.ops.layoutops.") == 3
        compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
        assert torch.equal(compiled(x).cpu(), stock_model()(sample()))


@pytest.mark.parametrize(
    ("chip", "library", "cause"),
    [("Ascend310P3", "", "SoC 'Ascend310P3'"), (None, "/nowhere/kernels.so", "/nowhere/kernels")],
)
def test_without_kernels_stock_is_left_alone(
    device, environment, monkeypatch, soc, chip, library, cause
):
    def forget():
        for cached in (runtime.host_chip, runtime.library, ascend.load):
            cached.cache_clear()

    ascend, x = import_module("torch_layoutops._backends.ascend"), sample().to(device)
    monkeypatch.setenv("LAYOUTOPS_ASCEND_LIBRARY", library)
    monkeypatch.setattr(torch.npu, "get_device_name", lambda index: chip or soc)
    try:
        forget()
        environment()
        with pytest.warns(RuntimeWarning, match=cause) as warned, lo.patch():
            assert not our_ops_in(lambda: F.pad(x, (1, 1, 1, 1), "circular"))
            assert not our_ops_in(lambda: lo.convert(nn.CircularPad2d(1))(x))
            assert lo.backend_for(x) == "portable"
        assert [w.category for w in warned].count(RuntimeWarning) == 1
        with pytest.raises(RuntimeError, match="needs the Ascend library"):
            lo.npu.format_cast(x, NZ)
    finally:
        forget()
