"""Each op, by each route, cold and repeated, under each of torch's modes and tools, against stock.

The data are small whole numbers, so sums are exact in any order and every result must be equal.
"""

import copy
from contextlib import nullcontext
from functools import cache, partial
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from torch import func, nn
from torch._dynamo import compiled_autograd
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)
from torch.utils.flop_counter import FlopCounterMode

import torch_layoutops as lo
from torch_layoutops._ops import launches

from .watching import Calling, ours_run

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning",
    "ignore::FutureWarning",
    "ignore:Anomaly Detection",
)


class Case(NamedTuple):
    shape: tuple[int, ...]
    stock: nn.Module
    direct: object = None
    op: object = None


def whole_weight():
    return torch.arange(36.0).view(2, 2, 3, 3) % 3 - 1


def ring(mode="circular"):
    conv = nn.Conv2d(2, 2, 3, padding=1, padding_mode=mode, bias=False)
    conv.weight.data = whole_weight()
    return conv


def wrapped_back(x):
    """The first and the last column are added to the far ends of the rest."""
    return x[..., 1:-1] + F.pad(x[..., -1:], (0, 4)) + F.pad(x[..., :1], (4, 0))


def products_by_columns(x):
    columns = F.unfold(x, 3, padding=1).unflatten(1, (2, 9))
    weights = (columns * x.sign().flatten(2).unsqueeze(2)).sum(1, keepdim=True).clamp(-2, 2)
    values = (columns * weights).sum(2, keepdim=True)
    out = F.fold((values * weights).flatten(1, 2), (4, 5), 3, padding=1)
    return out.bfloat16() if torch.is_autocast_enabled("cpu") else out


def frame(x):
    return x.detach().abs().to(torch.uint8)


OPS, WINDOW = torch.ops.layoutops, ([2, 3], [1, 1], [1, 0], [1, 2])
CASES = {
    "fold": Case(
        (2, 12, 10),
        nn.Fold((4, 5), *WINDOW),
        lambda x: lo.fold(x, (4, 5), *WINDOW),
        lambda x: OPS.col2im(x, (4, 5), *WINDOW),
    ),
    "unfold": Case(
        (2, 2, 4, 5),
        nn.Unfold(*WINDOW),
        lambda x: lo.unfold(x, *WINDOW),
        lambda x: OPS.im2col(x, *WINDOW),
    ),
    "pad": Case(
        (2, 2, 4, 5),
        nn.CircularPad2d((1, 2, -1, 1)),
        lambda x: lo.circular_pad(x, (1, 2, -1, 1)),
        lambda x: OPS.circular_pad(x, (1, 2, -1, 1)),
    ),
    "conv": Case((2, 2, 4, 5), ring()),
    "reflect_conv": Case((2, 2, 5, 6), ring("reflect")),
    "reflect": Case(
        (2, 2, 4, 5),
        nn.ReflectionPad2d((1, 2, -1, 1)),
        lambda x: lo.pad(x, (1, 2, -1, 1), "reflect"),
    ),
    "replicate": Case((2, 2, 5), nn.ReplicationPad1d((3, 1))),
    "our_conv": Case(
        (2, 2, 4, 5),
        ring("reflect"),
        lambda x: lo.conv(x, whole_weight(), padding=1, padding_mode="reflect"),
    ),
    "our_conv_transpose": Case(
        (2, 2, 4, 5),
        Calling(lambda x: wrapped_back(F.conv_transpose2d(x, whole_weight(), padding=(1, 0)))),
        lambda x: lo.conv_transpose(
            x, whole_weight(), padding=1, padding_mode=("zeros", "circular")
        ),
    ),
    # The frame follows x, and the result is scaled by it, since bytes have no gradient.
    "from_pixels": Case(
        (2, 4, 5, 3),
        Calling(lambda x: (frame(x).flip(-1).movedim(-1, 1) - 2.0) * x.movedim(-1, 1)),
        lambda x: lo.from_pixels(frame(x), "BGR", mean=2) * x.movedim(-1, 1),
    ),
    "products": Case(
        (2, 2, 4, 5),
        Calling(products_by_columns),
        lambda x: lo.splat(
            lo.aggregate(x, w := lo.correlate(x, x.sign(), 3, 1, 1).clamp(-2, 2), 3, 1, 1),
            w,
            (4, 5),
            3,
            1,
            1,
        ),
    ),
    "mixed_pad": Case(
        (2, 4, 5),
        Calling(lambda x: F.pad(F.pad(x, (1, 2), "circular"), (0, 0, 1, 0), value=3)),
        lambda x: lo.pad(x, (1, 2, 1, 0), ("circular", "constant"), 3),
        lambda x: OPS.circular_pad(x, (1, 2, 1, 0), (False, True), 3.0),
    ),
    "transdata": Case(
        (2, 3, 2, 2),
        Calling(lambda x: F.pad(x.movedim(1, -1), (0, 1)).unsqueeze(1)),
        lambda x: lo.transdata(x, "NCHW", "NC1HWC0", c0=4),
    ),
    "confusion_transpose": Case(
        (2, 3, 4),
        Calling(lambda x: x.transpose(0, 1).contiguous()),
        lambda x: lo.confusion_transpose(x, "ND2ND_102"),
    ),
}
ROUTES = [
    *(
        (name, route)
        for name, case in CASES.items()
        for route in ("direct", "op")
        if getattr(case, route)
    ),
    *(
        (name, route)
        for name in ("fold", "unfold", "pad", "conv", "reflect", "replicate", "reflect_conv")
        for route in ("converted", "patched")
    ),
]


def data(shape, seed):
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(seed)).float()


def loss(f):
    return lambda x: f(x).square().sum()


def step(f, x):
    x = x.detach().requires_grad_()
    out = f(x)
    return out.detach(), torch.autograd.grad(out.square().sum(), x)[0]


class Functions(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


class Dispatches(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return op(*args, **(kwargs or {}))


def under(context, run=step):
    def tool(f, x, new):
        with context():
            return run(f, x)

    return tool


def forward(f, x):
    return f(x)


def faked(f, x, new):
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        results = step(f, mode.from_tensor(x))
    return [(type(t) is torch.Tensor, t.shape) for t in results]


def dual(f, x, new):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(f(forward_ad.make_dual(x, new))))


def traced_step(**options):
    def tool(f, x, new):
        graph = make_fx(lambda x: step(f, x), _allow_non_fake_inputs=True, **options)(x)
        return graph(new)

    return tool


def checkpointed(**options):
    def tool(f, x, new):
        x = x.detach().requires_grad_()
        checkpoint(lambda x: f(x).square() * f(x * 2), x, **options).sum().backward()
        return x.grad

    return tool


def saving(policy):
    return partial(create_selective_checkpoint_contexts, policy)


def ops_that_move(ctx, op, *args, **kwargs):
    moves = op.namespace == "layoutops" or op.name() in ("aten::im2col", "aten::col2im")
    return CheckpointPolicy.MUST_SAVE if moves else CheckpointPolicy.PREFER_RECOMPUTE


def repeated_before_backward(f, x, new):
    """A call that the recomputation hides from its mode takes another call's saved result."""
    x, other = x.detach().requires_grad_(), new.detach().requires_grad_()
    block = lambda x: f(x).square() * f(x.mT.contiguous().mT * 2)  # noqa: E731
    out = checkpoint(block, x, use_reentrant=False, context_fn=saving(ops_that_move))
    f(other), f(other)
    return torch.autograd.grad(out.sum(), x)


def compiled(f, x, new):
    torch.compiler.reset()
    return step(torch.compile(f, backend="aot_eager", fullgraph=True), new)


def by_compiled_autograd(f, x, new):
    torch.compiler.reset()
    x = x.detach().requires_grad_()
    total = loss(f)(x)
    with compiled_autograd._enable(torch.compile(backend="eager")):
        total.backward()
    return x.grad


def exported(strict):
    return lambda f, x, new: step(torch.export.export(f, (x,), strict=strict).module(), new)


TOOLS = {
    "eager": under(nullcontext),
    "no_grad": under(torch.no_grad, forward),
    "inference_mode": under(torch.inference_mode, forward),
    "autocast": under(lambda: torch.autocast("cpu"), forward),
    "default_device": under(lambda: torch.device("cpu")),
    "anomaly": under(torch.autograd.detect_anomaly),
    "save_on_cpu": under(torch.autograd.graph.save_on_cpu),
    "profiler": under(torch.autograd.profiler.profile),
    "function_mode": under(Functions),
    "dispatch_mode": under(Dispatches),
    "flop_counter": under(lambda: FlopCounterMode(display=False), forward),
    "fake": faked,
    "dual": dual,
    "grad": lambda f, x, new: func.grad(loss(f))(x),
    "jvp": lambda f, x, new: func.jvp(f, (x,), (new,)),
    "hvp": lambda f, x, new: func.jvp(func.grad(loss(f)), (x,), (new,)),
    "vmap": lambda f, x, new: step(func.vmap(f), torch.stack([x, new])),
    "vmap_of_grad": lambda f, x, new: func.vmap(func.grad(loss(f)))(torch.stack([x, new])),
    "functionalize": lambda f, x, new: func.functionalize(f)(x),
    "make_fx": traced_step(),
    "make_fx_symbolic": traced_step(tracing_mode="symbolic"),
    "make_fx_pre_dispatch": lambda f, x, new: make_fx(f, pre_dispatch=True)(x)(new),
    "jit.trace": lambda f, x, new: step(torch.jit.trace(f, x), new),
    "fx": lambda f, x, new: step(torch.fx.symbolic_trace(nn.Sequential(f)), new),
    "checkpoint": checkpointed(use_reentrant=False),
    "reentrant_checkpoint": checkpointed(use_reentrant=True),
    "selective_checkpoint": repeated_before_backward,
    "compile": compiled,
    "compiled_autograd": by_compiled_autograd,
    "export": exported(strict=False),
    "strict_export": exported(strict=True),
}
# Under these, a drop-in that merely stepped aside would give the right values too.
STILL_OURS = (
    *("eager", "no_grad", "inference_mode", "autocast", "default_device", "function_mode"),
    *("dual", "grad", "jvp", "vmap", "vmap_of_grad", "fx", "checkpoint", "compile"),
)
STILL_OURS_AT_EDGES = {
    "converted": {*STILL_OURS} - {"checkpoint", "compile", "function_mode", "default_device", "fx"},
    "patched": {"eager", "function_mode", "grad", "vmap_of_grad", "checkpoint"},
}


def by_route(case, route):
    if route in ("direct", "op"):
        return Calling(getattr(case, route))
    return lo.convert(copy.deepcopy(case.stock)) if route == "converted" else case.stock


@cache
def by_stock(name, tool):
    case = CASES[name]
    return TOOLS[tool](case.stock, data(case.shape, 0), data(case.shape, 1))


@pytest.mark.sampled(6)
@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(("name", "route"), ROUTES)
def test_equals_stock(name, route, tool):
    case, run = CASES[name], TOOLS[tool]
    x, new, ours = data(case.shape, 0), data(case.shape, 1), by_route(case, route)
    expected, results = by_stock(name, tool), []
    with lo.patch() if route == "patched" else nullcontext():
        launches.CACHE.clear()
        results.append(run(ours, x, new))
        for _ in range(2):
            ours(x), step(ours, x)
        results.append(run(ours, x, new))
        # Of a mirrored or replicated pad, patch() takes only a gradient, and convert() nothing
        # where it may be redone.
        edges = tool in STILL_OURS_AT_EDGES[route] if route in STILL_OURS_AT_EDGES else True
        aside = name.startswith("re") and not edges
        assert tool not in STILL_OURS or aside or ours_run(run, ours, x, new)
    for result in results:
        torch.testing.assert_close(result, expected, rtol=0, atol=0)


def seen_by(base, f, x):
    seen = []

    class Noting(base):
        def note(self, op, types, args=(), kwargs=None):
            seen.append(op)
            return op(*args, **(kwargs or {}))

    setattr(
        Noting, "__torch_function__" if base is Functions else "__torch_dispatch__", Noting.note
    )
    with Noting():
        f(x)
    return seen


@pytest.mark.parametrize("base", [Functions, Dispatches])
@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("name", ["fold", "unfold", "pad", "conv"])
def test_a_mode_sees_stock_s_calls_through_the_drop_ins(name, grad_mode, base):
    case = CASES[name]
    x, converted = data(case.shape, 0), by_route(case, "converted")
    converted(x)
    with grad_mode():
        expected = seen_by(base, case.stock, x)
        assert seen_by(base, converted, x) == expected
        with lo.patch():
            assert seen_by(base, case.stock, x) == expected


@pytest.mark.parametrize("patched", ["forward", "backward"])
@pytest.mark.parametrize("name", ["fold", "unfold", "pad", "conv"])
def test_a_selective_checkpoint_across_the_edge_of_a_patch(name, patched):
    f, x = CASES[name].stock, data(CASES[name].shape, 0).requires_grad_()
    (expected,) = torch.autograd.grad(loss(f)(x), x)
    with lo.patch() if patched == "forward" else nullcontext():
        total = checkpoint(loss(f), x, use_reentrant=False, context_fn=saving(ops_that_move))
    with lo.patch() if patched == "backward" else nullcontext():
        assert torch.equal(torch.autograd.grad(total, x)[0], expected)
