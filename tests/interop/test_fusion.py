"""The ops' fused forms, and where Inductor is given them."""

import random
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support import convs, oracles
from support.programs import run_python
from support.tensors import assert_same_bits, assert_same_sums, random_terms
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend

import torch_layoutops as lo
from torch_layoutops._interop.compile import fusion
from torch_layoutops._ops import fold, pad

from .watching import ours_run

MODES = "constant", "circular", "reflect", "symmetric", "replicate"
OPS = torch.ops.layoutops


@pytest.fixture(autouse=True)
def fresh_compiler():
    """Some tests replace parts of the pass in memory, where its key cannot see them."""
    torch.compiler.reset()
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield


def terms(*shape, dtype=torch.float32, seed=1):
    return random_terms(torch.Size(shape).numel(), dtype, seed, subnormals=False).view(shape)


def formed(op, x, *args):
    return op.spec.fused(op.task(x, *args), x)


def test_the_pads_forms_give_the_oracle_s_bits():
    rng, sums = random.Random(0), 0
    for seed in range(400):
        shape = [2, *rng.choices([1, 2, 4, 6], k=3)]
        modes = rng.choices(MODES, k=rng.randint(1, 3))
        wide = rng.choice([(0, 1), (0, 1, 2), (-1, 0, 3, 9)])
        sides = [
            max(rng.choice(wide), (2 - n) // 2 if n > 2 else 0)
            for n in shape[::-1][: len(modes)]
            for _ in "ab"
        ]
        if seed % 8 == 0 and shape[-1] > 1:
            modes, sides = (
                ["circular", "pole_reflect" if seed % 16 and shape[-2] > 1 else "pole"],
                [*sides[:2], 1, shape[-2] // 2],
            )
        args, value = (tuple(sides), tuple(modes)), -2.5 if "constant" in modes else None
        x = terms(*shape, seed=seed)
        assert_same_bits(out := formed(pad.pad, x, *args, value), oracles.pad(x, *args, value))
        grad = terms(*out.shape, dtype=rng.choice([torch.float32, torch.bfloat16]), seed=seed)
        if (back := formed(pad.pad_backward, grad, *args)) is not None:
            assert_same_sums(back, oracles.pad_backward(grad, *args))
            sums += 1
    assert sums > 150


def test_the_windows_forms_give_the_oracle_s_bits():
    rng, sums = random.Random(0), 0
    for seed in range(150):
        (x, weight, _), options = convs.drawn_conv(rng)
        x, layout = terms(*x.shape, seed=seed), rng.choice(["ncl", "nlc"])
        window = weight.shape[2:], options["dilation"], options["padding"], options["stride"]
        args = (
            *map(tuple, window[:2]),
            sum(map(tuple, window[2]), ()),
            tuple(window[3]),
            "sum",
            layout,
        )
        out = formed(fold.im2col, x, *args)
        assert_same_bits(out, oracles.unfold(x, *window, "sum", layout))
        columns, size = terms(*out.shape, seed=seed), x.shape[-len(args[0]) :]
        if (image := formed(fold.col2im, columns, size, *args)) is not None:
            assert_same_sums(image, oracles.fold(columns, size, *window, "sum", layout))
            sums += 1
    assert sums > 50


def every_form(x):
    """x is (N, 2, H, W). Each op is on its own, so that nothing else rounds."""
    sides, size = [2, 1, 1, 2], x.shape[-2:]
    mixes = [[mode] * 2 for mode in MODES] + [["circular", "pole"], ["circular", "pole_reflect"]]
    results = [OPS.pad(x, sides, modes, -0.0) for modes in mixes]
    results += [OPS.pad_backward(x, [1, 1, 1, 0], modes) for modes in mixes]
    results += [lo.pad(x, (-1, 40), "symmetric"), lo.transdata(x, "NCHW", "NC1HWC0", c0=3)]
    columns = lo.unfold(x, (3, 2), padding=1, stride=(2, 1))
    return *results, columns, lo.fold(columns, size, (3, 2), padding=1, stride=(2, 1))


def test_compiled_forms_keep_every_bit_in_one_graph(monkeypatch):
    """As on a device with no kernels, where every op is fused."""
    monkeypatch.setattr(fusion, "fuses", lambda node, task: True)
    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(every_form, backend=counter, dynamic=True, fullgraph=True)
    for shape in [(3, 2, 9, 12), (4, 2, 20, 38)]:
        torch._dynamo.mark_static(x := terms(*shape), 1)
        for got, expected in zip(compiled(x), every_form(x), strict=True):
            assert_same_sums(got, expected)
    assert counter.frame_count == 1
    assert ours_run(compiled, x) <= {"pad_backward"}


def stencil(x):
    padded = lo.pad(x, (1, 1, 1, 1), ("reflect", "circular"))
    return padded[..., 2:, 1:-1] + padded[..., 1:-1, :-2]


def wrapped_rows(x):
    return lo.circular_pad(x, (1, 1))[..., 2:] * 2


def conv(x):
    return F.conv2d(lo.circular_pad(x * 2, (1, 1, 1, 1)), torch.ones(2, 4, 3, 3))


def window_sums(x):
    return (lo.unfold(x, 3, padding=1).unflatten(1, (4, 9)) * x.flatten(2).unsqueeze(2)).sum(2)


def merged_tiles(order, x):
    """The copy that `reshape` makes is dense along the taps, whatever it reads."""
    tiles = x[:, :, :1].repeat(1, 1, 17, 4).detach().unfold(2, 16, 1).unfold(3, 32, 16).relu()
    columns = tiles.permute(order).reshape(2, 8, -1).mT
    return lo.fold(columns, (32, 80), (16, 32), stride=16).sum(2, keepdim=True)[..., :20] + x


def round_trip(x):
    """With a weight for each tap and window, through views, and a fold of a constant size."""
    window = {"kernel_size": (3, 4), "padding": 1, "stride": (1, 2), "layout": "nlc"}
    columns = lo.unfold(x, **window).unflatten(2, (4, 12))
    weights = torch.arange(columns.shape[1] * 12).view(-1, 1, 12) % 3
    return lo.fold((columns * weights - 1).relu().flatten(2), (9, 20), **window)


def other_windows(x):
    return lo.fold(lo.unfold(x, (2, 3), stride=3), (9, 21), (3, 2), stride=(3, 4), padding=(0, 1))


def stored(x):
    columns = lo.unfold(lo.circular_pad(x, (1, 1)), 5, padding=2)
    return lo.fold(columns * 2, (x.shape[2], x.shape[3] + 2), 5, padding=2)


@pytest.mark.parametrize(
    ("function", "dtype", "kernels"),
    [
        (stencil, torch.float32, {"pad_backward"}),
        pytest.param(
            wrapped_rows,
            torch.float32,
            {"circular_pad", "circular_pad_backward"},
            marks=pytest.mark.slow,
        ),
        (conv, torch.float32, set()),
        (window_sums, torch.bfloat16, {"col2im"}),
        (round_trip, torch.float32, set()),
        (partial(merged_tiles, (0, 2, 3, 1, 4, 5)), torch.float32, set()),
        (partial(merged_tiles, (0, 2, 3, 4, 5, 1)), torch.float32, {"col2im"}),
        pytest.param(other_windows, torch.float32, {"im2col", "col2im"}, marks=pytest.mark.slow),
        (stored, torch.float32, {"circular_pad", "circular_pad_backward", "im2col", "col2im"}),
    ],
)
def test_the_rule(function, dtype, kernels):
    """Small whole numbers add exactly in any order."""

    def step(function):
        out = function(x)
        return out, *torch.autograd.grad(out, x, out.detach().sign())

    x = torch.randint(-2, 3, (2, 4, 9, 20)).to(dtype).requires_grad_()
    compiled = torch.compile(function, fullgraph=True)
    torch.testing.assert_close(step(compiled), step(function), rtol=0, atol=0)
    assert ours_run(step, compiled) == kernels


def test_a_round_trip_keeps_every_bit_in_one_graph():
    def function(x, scale):
        window = {"kernel_size": 5, "padding": 2, "stride": 2}
        columns = lo.unfold(x, **window).unflatten(1, (-1, 25)) * scale + 1
        return lo.fold(columns.flatten(1, 2), x.shape[-2:], **window)

    counter, scale = CompileCounterWithBackend("inductor"), terms(25, 1, seed=2)
    compiled = torch.compile(function, backend=counter, dynamic=True, fullgraph=True)
    for shape in [(2, 3, 9, 12), (4, 3, 20, 37)]:
        assert_same_sums(compiled(x := terms(*shape), scale), function(x, scale))
    assert counter.frame_count == 1
    assert not ours_run(compiled, x, scale)


@pytest.mark.slow
def test_a_view_before_convs_compiles_with_symbolic_sizes():
    def function(x):
        x = (x * 2).permute(0, 3, 1, 2)
        sums = lo.unfold(x, 3, padding=1).view(*x.shape[:2], 9, *x.shape[2:]).square().sum(2)
        return layer(x) + layer(sums)

    layer, x = lo.nn.Conv2d(3, 2, 3, padding=1, padding_mode="reflect"), torch.randn(2, 9, 11, 3)
    outs = torch.compile(function, dynamic=True)(x.requires_grad_()), function(x)
    torch.testing.assert_close(*(torch.autograd.grad(out.mean(), x) for out in outs))


def test_a_constant_pad_under_inductor_of_a_flattened_tensor():
    """Unmended, it leaves the last cells unwritten, and its gradient does not compile."""
    front = nn.Sequential(nn.Conv2d(1, 38, 2), nn.BatchNorm2d(38), nn.Flatten()).eval()
    weight = torch.randn(38, 4)

    def model(x, pad):
        flat = front(x)
        cropped, grown = pad(flat, (0, -304)) @ weight, pad(flat * 2, (0, 5), value=3)
        return cropped, grown, pad(cropped @ weight.T, (0, 304, 0, 0)).sin().cos()

    def step(function):
        outs = function(x)
        return *outs, *torch.autograd.grad(sum(out.sum() for out in outs), x)

    x = torch.randn(2, 1, 4, 4, requires_grad=True)
    front.requires_grad_(False)
    compiled = torch.compile(partial(model, pad=lo.pad), fullgraph=True)
    expected = step(partial(model, pad=F.pad))
    torch.testing.assert_close(step(compiled), expected, rtol=1e-4, atol=1e-3)


def test_the_switch(monkeypatch):
    monkeypatch.setenv("LAYOUTOPS_FUSION", "0")
    compiled, x = torch.compile(stencil, fullgraph=True), torch.randn(2, 3, 5, 6)
    assert torch.equal(compiled(x), stencil(x))
    assert ours_run(compiled, x) == {"pad"}


def test_a_program_s_own_pass_runs_beside_ours():
    graphs, x = [], torch.randn(2, 3, 5, 6)
    with torch._inductor.config.patch(joint_custom_post_pass=lambda graph: graphs.append(graph)):
        compiled = torch.compile(stencil, fullgraph=True)
        assert torch.equal(compiled(x), stencil(x))
    assert graphs
    assert not ours_run(compiled, x)


FROM_THE_CACHE = """
import sys, torch, torch_layoutops as lo
from torch._dynamo.utils import counters

compiled = torch.compile(lambda x: lo.pad(x, (1, 1), "replicate")[:, 2:] * 2, fullgraph=True)
out = compiled(torch.tensor([[1.0, 2, 3]]))
print(out.tolist(), counters["aot_autograd"]["autograd_cache_hit"])
"""


def test_the_caches_on_disk_follow_our_sources_and_settings(request, tmp_path):
    def printed(**variables):
        variables["TORCHINDUCTOR_CACHE_DIR"] = tmp_path / "cache"
        return run_python("-c", FROM_THE_CACHE, cwd=tmp_path, **variables).splitlines()[-1]

    package = shutil.copytree(Path(lo.__file__).parent, tmp_path / "torch_layoutops")
    assert printed() == "[[4.0, 6.0, 6.0]] 0"
    assert printed() == "[[4.0, 6.0, 6.0]] 1"
    if request.config.getoption("--slow"):
        assert printed(LAYOUTOPS_BACKEND="portable") == "[[4.0, 6.0, 6.0]] 0"
    with (package / "_backends/aten/padding.py").open("a") as source:
        source.write("\n_form = fused_pad\ndef fused_pad(*args): return -_form(*args)\n")
    assert printed() == "[[-4.0, -6.0, -6.0]] 0"


def test_a_form_that_cannot_be_traced_leaves_the_kernel(monkeypatch):
    monkeypatch.setattr("torch_layoutops._backends.aten.padding.fused_gather", lambda *args: 1 / 0)
    compiled, x = torch.compile(stencil, fullgraph=True), torch.randn(2, 3, 5, 6)
    with pytest.warns(RuntimeWarning, match="pad.default is not fused"):
        assert torch.equal(compiled(x), stencil(x))


WITHOUT_US = """
import sys, torch
x, expected = torch.load(sys.argv[2])
torch.testing.assert_close(torch._inductor.aoti_load_package(sys.argv[1])(x), expected)
assert "torch_layoutops" not in sys.modules
"""


def test_an_aot_package_runs_where_we_were_never_imported(tmp_path):
    model = torch.nn.Sequential(
        lo.nn.FromPixels("BGR", scale=0.01, pad=(1, 1)),
        lo.nn.Conv2d(3, 4, 3, padding=1, padding_mode=("reflect", "circular")),
        lo.nn.Unfold(2),
        lo.nn.Fold((6, 10), 2, reduce="mean"),
        lo.nn.TransData("NCHW", "NC1HWC0"),
    ).requires_grad_(False)
    example, x = (torch.randint(256, (n, 6, 8, 3), dtype=torch.uint8) for n in (2, 5))
    program = torch.export.export(
        model, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)
    )
    plain = program.run_decompositions(lo.decompositions())
    package = torch._inductor.aoti_compile_and_package(plain, package_path=str(tmp_path / "m.pt2"))
    torch.save((x, model(x)), tmp_path / "case.pt")
    run_python("-c", WITHOUT_US, package, tmp_path / "case.pt")
