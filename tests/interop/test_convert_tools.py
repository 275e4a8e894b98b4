"""A converted model beside the tools that look at, change and copy modules."""

import copy
import gc
import inspect
import io
import pickle
import threading
import weakref
from types import MethodType

import pytest
import torch
import torch.nn.functional as F
from support.programs import run_python
from torch import nn

import torch_layoutops as lo

from .test_convert import COPIES, MODULES, Mixing, circular, doubled, pair
from .watching import ours_run


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.filterwarnings("ignore")
def test_quantization_and_fusion_find_the_conv():
    from torch.ao import quantization

    ours, stock = pair(nn.Sequential(circular(), nn.BatchNorm2d(4), circular(channels=(4, 4))))
    for model in (ours, stock):
        quantization.fuse_modules_qat(model, [["0", "1"]], inplace=True)
        model.qconfig = quantization.get_default_qat_qconfig()
        quantization.prepare_qat(model, inplace=True)
    assert list(map(type, ours)) == list(map(type, stock))
    assert type(ours[2]) is torch.ao.nn.qat.Conv2d
    x = torch.randn(2, 2, 5, 6)
    assert torch.equal(ours(x), stock(x))


def wrap_x_only(self, input, weight, bias):
    return F.conv2d(F.pad(F.pad(input, (1, 1, 0, 0), "circular"), (0, 0, 1, 1)), weight, bias)


@pytest.mark.parametrize("convert_first", [False, True])
@pytest.mark.parametrize("on", ["class", "instance"])
def test_a_method_that_a_tiling_tool_replaced_runs(on, convert_first, monkeypatch):
    conv, x = circular(channels=(1, 1), bias=False), torch.tensor([[[[1.0, 2, 3]]]])
    nn.init.ones_(conv.weight)
    if convert_first:
        lo.convert(conv)
    if on == "class":
        monkeypatch.setattr(nn.Conv2d, "_conv_forward", wrap_x_only)
    else:
        conv._conv_forward = MethodType(wrap_x_only, conv)
    for change in (lo.convert, copy.deepcopy, lo.revert):
        assert change(conv)(x).flatten().tolist() == [6, 6, 6]


@pytest.mark.parametrize(("name", "function"), [("fold",) * 2, ("unfold",) * 2, ("conv2d", "pad")])
def test_another_librarys_wrapper_of_the_function_runs(name, function, monkeypatch):
    make, shape, op = MODULES[name]
    (ours, stock), inner, x = pair(make()), getattr(F, function), torch.randn(shape)
    monkeypatch.setattr(F, function, lambda *args, **kwargs: 2 * inner(*args, **kwargs))
    assert torch.equal(ours(x), stock(x))
    assert ours_run(ours, x) == {op}


def test_a_subclass_s_method_switches_no_other_thread():
    refused = []

    def unfold_integers():
        with pytest.raises((NotImplementedError, RuntimeError)) as caught:
            F.unfold(torch.ones(1, 2, 2, dtype=torch.long), 1)
        refused.append(caught)

    class Spawning(nn.Unfold):
        def forward(self, input):
            (thread := threading.Thread(target=unfold_integers)).start()
            thread.join()
            return super().forward(input)

    assert lo.convert(Spawning(1))(torch.ones(1, 2, 2, dtype=torch.long)).shape == (1, 4)
    unfold_integers()
    assert len(refused) == 2


def test_forward_looks_and_works_like_a_bound_method():
    x = torch.randn(1, 2, 4, 4)
    ours, stock = pair(Mixing())
    assert inspect.signature(ours.forward) == inspect.signature(stock.forward)
    kept = [ours.forward, copy.deepcopy(ours.forward), pickle.loads(pickle.dumps(ours.forward))]
    del ours
    for forward in kept:
        assert torch.equal(forward(input=x), stock(x))


@pytest.mark.parametrize("make", [circular, Mixing])
@pytest.mark.parametrize("how", ["itself", "deepcopy", "copy", "pickle"])
def test_del_frees_the_weights_at_once(make, how, no_collector):
    model = COPIES[how](lo.convert(make()))
    model(torch.randn(1, 2, 4, 4))
    watched = [weakref.ref(item) for item in (model, *model.parameters())]
    del model
    assert not any(alive() is not None for alive in watched)


def replicated(module):
    replica = module._replicate_for_data_parallel()
    replica._parameters = module._parameters
    return replica


@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, COPIES["pickle"], replicated, lambda m: copy.deepcopy(doubled(m))],
    ids=["copy", "deepcopy", "pickle", "DataParallel", "parametrized"],
)
def test_a_copy_stands_alone(duplicate):
    original, x = lo.convert(circular()), torch.randn(1, 2, 6, 6)
    twin = duplicate(original)
    expected = original(x)
    original.stride, original.padding_mode = (2, 2), "zeros"
    lo.revert(original)
    assert torch.equal(twin(x), expected)
    del original
    assert torch.equal(twin(x), expected)
    assert ours_run(twin, x) == {"circular_pad"}


UNTIL_EXIT = """
import sys, torch, torch_layoutops as lo
# The interpreter clears our modules' globals before it drops this model.
torch.nn.kept, sys.kept = lo.convert(torch.nn.CircularPad2d(1)), dict(sys.modules)
"""


def test_a_module_that_lives_until_exit_prints_nothing():
    assert run_python("-c", UNTIL_EXIT) == ""


WITH_ONLY_TORCH = """
import sys, torch
from torch import nn
sys.modules["torch_layoutops"] = None
classes = [nn.Sequential, nn.Conv2d, nn.CircularPad2d, nn.Unfold, nn.Fold]
with torch.serialization.safe_globals(classes):
    model, x, expected = torch.load(sys.argv[1], weights_only=True)
assert torch.equal(model(x), expected)
"""


def test_a_saved_model_needs_only_torch_and_its_classes(tmp_path):
    stock = nn.Sequential(circular(), nn.CircularPad2d(1), nn.Unfold(2), nn.Fold(6, 2))
    model, x = lo.convert(stock), torch.randn(1, 2, 4, 4)
    torch.save((model, x, model(x)), tmp_path / "model.pt")
    run_python("-c", WITH_ONLY_TORCH, tmp_path / "model.pt")
    with torch.serialization.safe_globals([type(module) for module in model.modules()]):
        loaded, *_ = torch.load(io.BytesIO((tmp_path / "model.pt").read_bytes()), weights_only=True)
    assert ours_run(loaded, x) == {"circular_pad", "im2col", "col2im"}
