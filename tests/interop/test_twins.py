import copy
import inspect
import io
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_layoutops as lo

from .watching import assert_same_step, ours_run

KEEP = torch.preserve_format


def mean_fold(columns):
    sums, cover = (F.fold(c.mT, (1, 5), (1, 2)) for c in (columns, torch.ones_like(columns)))
    return (sums / cover).squeeze(2)


def wrap(x, pad):
    return F.pad(x, pad, "circular")


# name: (twin, input shape, the same in stock calls)
TWINS = {
    "fold": (lo.nn.Fold((4, 5), 2, padding=1), (2, 8, 30), nn.Fold((4, 5), 2, padding=1)),
    "fold_mean": (lo.nn.Fold([5], 2, reduce="Mean", layout="NLC"), (2, 4, 6), mean_fold),
    "fold_same": (
        lo.nn.Fold(4, 2, padding="same"),
        (8, 16),
        lambda x: F.fold(x, 5, 2)[:, :4, :4],
    ),
    "unfold": (lo.nn.Unfold(3, 1, 1, 2), (2, 3, 5, 6), nn.Unfold(3, 1, 1, 2)),
    "unfold_same": (
        lo.nn.Unfold(3, padding="same", stride=2, layout="nlc"),
        (2, 3, 5, 6),
        lambda x: F.unfold(F.pad(x, (0, 1, 1, 1)), 3, stride=2).mT,
    ),
    "unfold_sides": (
        lo.nn.Unfold(2, padding=((0, 1), 2)),
        (3, 5, 6),
        lambda x: F.unfold(F.pad(x, (2, 2, 0, 1)), 2),
    ),
    "pad1d": (lo.nn.CircularPad1d((2, -1)), (2, 5), nn.CircularPad1d((2, -1))),
    "pad2d_mixed": (
        lo.nn.CircularPad2d(1, mode=("Circular", "constant"), value=5),
        (2, 3, 4),
        lambda x: F.pad(wrap(x, (1, 1)), (0, 0, 1, 1), value=5),
    ),
    "pad3d": (lo.nn.CircularPad3d(1, memory_format=KEEP), (1, 2, 3, 4, 5), nn.CircularPad3d(1)),
    "pack": (
        lo.nn.TransData(0, "NC1HWC0", c0=4),
        (2, 8, 3, 5),
        lambda x: x.unflatten(1, (2, 4)).movedim(2, -1),
    ),
    "unpack": (
        lo.nn.TransData("FRACTAL_NZ", "ND", shape=(13, 7)),
        (1, 1, 16, 8),
        lambda x: x[0, 0, :13, :7],
    ),
}


def scripted(module):
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(nn.Sequential(copy.deepcopy(module))), file)
    file.seek(0)
    return torch.jit.load(file)


def safely_loaded(module):
    torch.save(module, file := io.BytesIO())
    file.seek(0)
    with torch.serialization.safe_globals([type(module)]):
        return torch.load(file, weights_only=True)


FORMS = {
    "itself": lambda module: module,
    "pickle": lambda module: pickle.loads(pickle.dumps(module)),
    "torch.save": safely_loaded,
    "script": scripted,
    "fx": lambda module: pickle.loads(pickle.dumps(torch.fx.symbolic_trace(module))),
    "compile": lambda module: torch.compile(module, backend="eager", fullgraph=True),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", TWINS)
def test_matches_stock_calls(name, form):
    twin, shape, reference = TWINS[name]
    module, x = FORMS[form](twin), torch.randn(shape)
    assert torch.equal(module(x), reference(x))
    assert len(ours_run(module, x)) == 1


def test_twins_are_instances_of_stock_and_train_like_it():
    for name in ("fold", "unfold", "pad1d", "pad3d"):
        twin, shape, stock = TWINS[name]
        assert isinstance(twin, type(stock))
        assert type(twin).__module__ == "torch_layoutops.nn"  # which its pickle names
        assert_same_step(twin, stock, torch.randn(shape))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("form", ["itself", "script", "torch.save"])
@pytest.mark.parametrize(
    "asked, expected",
    [(torch.contiguous_format,) * 2, (KEEP, torch.channels_last), (torch.channels_last,) * 2],
)
def test_memory_format(form, asked, expected):
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    out = FORMS[form](lo.nn.CircularPad2d(1, memory_format=asked))(x)
    assert out.is_contiguous(memory_format=expected)


def test_errors():
    with pytest.raises(ValueError, match="expected 3D or 4D input"):
        lo.nn.CircularPad2d(1)(torch.ones(4, 4))
    with pytest.raises(RuntimeError, match="CircularPad2d: expected mode to be 'circular'"):
        lo.nn.CircularPad2d(1, mode="reflect")
    with pytest.raises(RuntimeError, match="CircularPad2d: expected each mode to be one of"):
        lo.nn.CircularPad2d(1, mode=("circular", "wrap"))
    with pytest.raises(RuntimeError, match="reduce"):
        scripted(lo.nn.Fold(4, 1, reduce="max", padding_mode="circular"))(torch.ones(1, 16))


def test_repr_adds_only_the_options_in_use():
    assert repr(TWINS["fold"][0]) == repr(TWINS["fold"][2])
    assert repr(TWINS["fold_mean"][0]).endswith("stride=1, reduce='Mean', layout='NLC')")
    assert repr(TWINS["pack"][0]) == "TransData(0, 'NC1HWC0', c0=4)"


WINDOW = "kernel_size, dilation=1, padding=0, stride=1, *"
PAD = "(padding, *, mode='circular', value=None, memory_format=torch.contiguous_format)"
SIGNATURES = {
    lo.nn.Fold: f"(output_size, {WINDOW}, reduce='sum', layout='ncl', padding_mode='zeros')",
    lo.nn.Unfold: f"({WINDOW}, layout='ncl', padding_mode='zeros')",
    lo.nn.CircularPad1d: PAD,
    lo.nn.CircularPad2d: PAD,
    lo.nn.CircularPad3d: PAD,
    lo.nn.TransData: "(src, dst, *, shape=None, groups=1, c0=None, group_layout='stacked')",
    lo.revert: "(model)",
    lo.patch: "()",
    lo.decompositions: "()",
}


@pytest.mark.parametrize("public", SIGNATURES, ids=lambda public: public.__name__)
def test_signatures_are_fixed(public):
    parameters = inspect.signature(public).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    assert str(bare) == SIGNATURES[public]
