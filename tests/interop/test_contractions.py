"""Under torch.compile, programs that multiply and sum their columns run ops that write none."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor.decomposition import select_decomp_table

import torch_layoutops as lo
from torch_layoutops._interop.compile import graph_pass

from .watching import ours_run

ALL = {"aggregate", "correlate", "splat"}
IMAGE, WEIGHTS = (2, 6, 5, 7), (2, 2, 9, 5, 7)


def columns(x, *middle):
    return F.unfold(x, 3, padding=1).view(x.shape[0], *middle, *x.shape[2:])


def involution(x, w):
    return (w.unsqueeze(2) * columns(x, 2, 3, 9)).sum(3).view(x.shape)


def attention(x, q):
    keys = columns(x, 2, 3, 3, 3)
    scores = (keys * q.unflatten(1, (2, 3, 1, 1))).sum(2, keepdim=True).flatten(3, 4)
    return (scores.sign() * scores * columns(q, 2, 3, 9)).sum(3)


def heads_in_the_batch(x, w):
    cells = F.unfold(x, 3, padding=1).view(2 * x.shape[0], 3, 9, -1)
    return (cells * w.flatten(0, 1).flatten(2).unsqueeze(1)).sum(-2)


def cost_volume(x, q):
    return (columns(x[:, :4], 4, 9) * q[:, :4, None]).mean(1)


def upsampling(x, w):
    return (columns(x, 6, 9, 1, 1) * w.unflatten(1, (1, 2, 1)).movedim(4, 2)).sum(2)


def tokens(x, w):
    cells = lo.unfold(x, 3, padding=1, layout="nlc").unflatten(2, (2, 3, 9))
    return (cells * w.flatten(3).movedim(3, 1).unsqueeze(3)).sum(4)


def permuted(x, w):
    cells = columns(x, 2, 3, 9).permute(0, 4, 5, 1, 3, 2).contiguous()
    return (cells * w.permute(0, 3, 4, 1, 2).unsqueeze(-1)).sum(4)


def shared_weights(x, w):
    return (columns(x, 2, 3, 9) * w[:1, :, None, :, :1, :1]).sum(3)


def strided_signal(x, w):
    cells = lo.unfold(x[0].flatten(1), [3], 2, [(3, 0)], 5).view(6, 3, 7)
    return (cells * w[0, 0, :3, 0]).sum(1)


def splatting(x, w):
    spread = x.unflatten(1, (2, 3, 1)) * w.unsqueeze(2)
    return F.fold(spread.flatten(1, 3).flatten(2), x.shape[2:], 3, padding=1)


def mixed_dtypes(x, w):
    return (w.double().unsqueeze(2) * columns(x, 2, 3, 9)).sum(3)


def shared_across_outer_channels(x, w):
    return (columns(x, 3, 2, 9) * w.unsqueeze(1)).sum(3)


def outer_channels_summed(x, q):
    return (columns(x, 3, 2, 9) * q.unflatten(1, (3, 2, 1))).sum(1)


def scrambled(x, w):
    cells = columns(x, 6, 9).transpose(1, 2).reshape(-1, 2, 3, 9, 5, 7)
    return (cells * w.unsqueeze(2)).sum(3)


def some_taps(x, w):
    return (columns(x, 2, 3, 3, 3) * w.unflatten(2, (1, 3, 3))).sum(3)


def truncated_columns(x, w):
    return (columns(x / 2, 2, 3, 9).int().float() * w.unsqueeze(2)).sum(3) + x.sum()


def truncated_products(x, w):
    spread = (x.unflatten(1, (2, 3, 1)) / 2 * w.unsqueeze(2)).int().float()
    return F.fold(spread.flatten(1, 3).flatten(2), x.shape[2:], 3, padding=1) + x * w.sum()


FOUND = [involution, attention, heads_in_the_batch, cost_volume, upsampling, tokens, permuted]
FOUND += [shared_weights, strided_signal, splatting, mixed_dtypes]
LEFT = [shared_across_outer_channels, outer_channels_summed, scrambled, some_taps]
LEFT += [truncated_columns, truncated_products]


def our_pass_alone():
    """Inductor's decompositions and our pass, and then the graphs run as they are."""

    def partition(joint, inputs, **options):
        graph_pass._fuse(joint.graph)
        joint.recompile()
        return min_cut_rematerialization_partition(joint, inputs, **options)

    def run(graph, inputs):
        return graph

    return aot_autograd(
        fw_compiler=run, partition_fn=partition, decompositions=select_decomp_table()
    )


def check(function, backend, sizes=(IMAGE,), **options):
    """Whole numbers add exactly in any order. Returns the ops that ran."""

    def step(f):
        out = f(*tensors)
        return out, *torch.autograd.grad(out, tensors, out.detach().sign())

    torch.compiler.reset()
    compiled = torch.compile(function, backend=backend, fullgraph=True, **options)
    for n, c, *size in sizes:
        second = (n, c, *size) if "q" in function.__code__.co_varnames else (n, 2, 9, *size)
        tensors = [
            torch.randint(-3, 4, s).float().requires_grad_() for s in ((n, c, *size), second)
        ]
        expected = step(function)
        with lo.patch():
            torch.testing.assert_close(step(compiled), expected, rtol=0, atol=0)
            ran = ours_run(step, compiled)
    return ran


@pytest.mark.filterwarnings("ignore:.*boxed arguments")
@pytest.mark.parametrize("function", FOUND + LEFT, ids=lambda f: f.__name__)
def test_the_patterns(function):
    ran = check(function, our_pass_alone())
    assert ran == ALL if function in FOUND else ran != ALL


@pytest.mark.filterwarnings("ignore:.*boxed arguments")
def test_a_half_type_overflows_only_where_the_program_does():
    def function(x):
        cells, query = lo.unfold(x, 2).view(1, 4, 4, 1), x[..., :1, :1]
        spread = (query * x.view(1, 4, 4, 1).expand(1, 4, 4, 2)).flatten(1, 2)
        wide = (cells * query).sum(1, dtype=torch.float32)
        return (cells * query).mean(1), wide, lo.fold(spread.float(), (2, 3), 2)

    x = torch.full((1, 4, 2, 2), 200.0, dtype=torch.float16, requires_grad=True)
    compiled = torch.compile(function, backend=our_pass_alone(), fullgraph=True)
    torch.testing.assert_close(compiled(x), function(x), rtol=0, atol=0)
    assert ours_run(compiled, x) == {"correlate", "splat"}


@pytest.mark.filterwarnings("ignore:.*boxed arguments")
@pytest.mark.parametrize(
    "seed", [*range(5), *(pytest.param(n, marks=pytest.mark.slow) for n in range(5, 150))]
)
def test_drawn_views_and_sums_keep_their_values(seed):
    rng = random.Random(seed)
    planes = rng.choice([[2, 6], [2, 2, 3], [2, 3, 2], [4, 3], [12]])
    kernel = rng.choice([[9], [3, 3]])
    shape = [*planes, *kernel, *rng.choice([[35], [5, 7]]), 1]
    taps = [len(planes) + dim for dim in range(len(kernel))]
    order = rng.choice([[*range(len(shape))], rng.sample(range(len(shape)), len(shape))])
    other = [rng.choice([n, n, 1]) for n in [*shape[:-1], 2]]
    summed = rng.choice([taps, taps, [taps[0] - 1], [1], rng.sample(range(len(shape)), 2)])
    if summed != taps and rng.random() < 0.8:
        other = [1 if dim in taps else n for dim, n in enumerate(other)]

    def function(x, w):
        cells = F.unfold(x, 3, padding=1).view(shape).permute(order)
        factors = w.flatten().repeat(6)[: torch.Size(other).numel()].view(other).permute(order)
        return (cells * factors).sum([order.index(dim) for dim in summed], keepdim=seed % 2 == 0)

    check(function, our_pass_alone())


@pytest.mark.parametrize(
    "function",
    [
        involution,
        *(pytest.param(f, marks=pytest.mark.slow) for f in FOUND[1:] if f is not strided_signal),
    ],
    ids=lambda f: f.__name__,
)
def test_under_inductor_with_symbolic_sizes(function):
    assert check(function, "inductor", [IMAGE, (3, 6, 11, 4)], dynamic=True) == ALL
