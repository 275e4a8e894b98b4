"""The lanes kernel gives the CPU's bits under every design, not only the one that wins."""

import random
from dataclasses import replace
from math import inf, prod

import pytest
import torch

import torch_layoutops as lo
from torch_layoutops._backends.ascend.lanes import layouts as lanes_reorder
from torch_layoutops._backends.ascend.lanes import pads as lanes_pad
from torch_layoutops._backends.ascend.lanes import plan as lanes
from torch_layoutops._backends.ascend.lanes import windows as lanes_fold
from torch_layoutops._backends.ascend.pad.axes import merged_axes
from torch_layoutops._backends.ascend.runtime import bind
from torch_layoutops._geometry.formats import transdata_reorder
from torch_layoutops._geometry.padding import forward_padding

from .test_fold import SUMMED, Case, assert_bits, random_axis, terms

MODES = "circular", "circular", "constant", "reflect", "symmetric", "replicate"
SEEDS = range(4)


@pytest.fixture
def any_design(monkeypatch, device, chip):
    """Runs a planner with a drawn choice, on a drawn part of the chip. Counts what it ran."""

    def run(rng, plan, x, expected, *context):
        def drawn(designs, own_bytes, small):
            plans = [lanes.priced(design, small) for design in designs]
            quick = [p for p in plans if p.cycles < inf and steps(p.design) < 3000]
            rng.shuffle(quick)
            offers = (lanes.cheapest([p.design], own_bytes, small) for p in quick)
            return next(filter(None, offers), None)

        for module in (lanes_fold, lanes_pad, lanes_reorder):
            monkeypatch.setattr(module, "cheapest", drawn)
        ub_bytes = rng.choice([chip.ub_bytes, 60_000, 20_000])
        small = replace(chip, vector_cores=rng.choice([1, 2, 5]), ub_bytes=ub_bytes)
        if chosen := plan(small):
            out = torch.empty(expected.shape, dtype=expected.dtype, device=device)
            bind(chosen.launches(), out.device)(x.contiguous().to(device), out)
            assert_bits(out, expected.contiguous(), *context, chosen)
        return chosen is not None

    return run


def steps(design):
    return prod(design.shares.tiles) * prod(design.rounds)


def phased_axis(rng):
    group, runs = rng.choice([8, 12, 16]), rng.randint(1, 3)
    before, after = group * rng.randint(0, 1), rng.choice([0, 3, 2 * group])
    return group * rng.randint(runs, 5), group * runs, 1, before, after, group * rng.randint(1, 2)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("fold", [True, False], ids=["col2im", "im2col"])
def test_folds(any_design, fold, seed):
    rng, ran = random.Random(seed), 0
    torch.manual_seed(seed)
    for _ in range(40):
        rank = rng.choice([1, 2, 2, 2, 3])
        longest = (300, 26, 8)[rank - 1]
        axes = [
            phased_axis(rng) if rank < 3 and rng.random() < 0.2 else random_axis(rng, longest)
            for _ in range(rank)
        ]
        leading = rng.choice([(1, 1), (1, 3), (2, 3), (1, 19), (2, 16), (1, 48)])
        case = Case(leading, axes, rng.choice(SUMMED), "sum", rng.choice(["ncl", "ncl", "nlc"]))
        if prod(case.windows.columns_shape) > 300_000:
            continue
        x, last = case.columns() if fold else case.image(), not fold and rng.random() < 0.3

        def plan(chip, case=case, last=last):
            return lanes_fold.offer(case.windows, case.dtype, chip, fold, last)

        expected = case.col2im(x) if fold else case.im2col(x)
        ran += any_design(rng, plan, x.movedim(1, -1) if last else x, expected, case, last)
    assert ran >= 20


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("adds", [False, True], ids=["forward", "backward"])
def test_pads(any_design, adds, seed):
    rng, ran = random.Random(seed), 0
    torch.manual_seed(seed)
    for _ in range(30):
        sizes = [rng.choice([1, 2, 5, 8, 16, 23, 32, 41]) for _ in range(rng.choice([1, 2, 2]))]
        shape = (rng.choice([1, 3, 20, 70]), *sizes)
        pad = [rng.choice([0, 1, 1, n // 2, n]) for n in sizes[::-1] for _ in range(2)]
        pad[0::2] = [
            before or 1 - bool(after) for before, after in zip(pad[::2], pad[1::2], strict=True)
        ]
        modes = [rng.choice(MODES) for _ in sizes]
        if len(sizes) == 2 and sizes[1] % 2 == 0 and any(pad[2:]) and rng.random() < 0.5:
            modes = [
                "circular",
                "pole_reflect" if max(pad[2:]) < sizes[0] - 1 and seed % 2 else "pole",
            ]
        padding = forward_padding("pad", shape, pad, modes)
        axes = [axis for axis, _ in merged_axes(padding, range(len(shape)))[0][-len(shape) :]]
        x = terms(padding.output_shape if adds else shape, rng.choice(SUMMED))
        op = torch.ops.layoutops.pad_backward if adds else lo.pad

        def plan(chip, axes=axes, x=x):
            return lanes_pad.offer(axes, x.dtype, adds, chip)

        ran += any_design(rng, plan, x, op(x, pad, modes), shape, pad, modes)
    assert ran >= 12


@pytest.mark.parametrize("seed", SEEDS)
def test_packing_and_unpacking(any_design, seed):
    rng, ran = random.Random(seed), 0
    for _ in range(30):
        plain, blocked = rng.choice(
            [
                ("ND", "FRACTAL_NZ"),
                ("NHWC", "NC1HWC0"),
                ("NCHW", "NC1HWC0"),
                ("NCHW", "FRACTAL_Z"),
                ("HWCN", "FRACTAL_Z"),
                ("NDHWC", "NDC1HWC0"),
            ]
        )
        rank = rng.randint(2, 4) if plain == "ND" else len(plain)
        shape = (*(rng.choice([1, 2, 3, 17]) for _ in range(rank - 1)), rng.choice([3, 21, 45]))
        if prod(shape) > 30_000:
            continue
        dtype, c0 = rng.choice([torch.float16, torch.float32]), rng.choice([None, 16, 4])
        stored = lo.transdata(torch.empty(shape, dtype=dtype), plain, blocked, c0=c0).shape
        src, dst, given = rng.choice([(blocked, plain, shape), (plain, blocked, None)])
        x, c0 = torch.randn(stored if given else shape).to(dtype), None if given else c0
        reorder = transdata_reorder(x.shape, x.itemsize, src, dst, given, 1, c0, "stacked")

        def plan(chip, reorder=reorder, x=x):
            return lanes_reorder.offer(reorder, x.itemsize, chip)

        ran += any_design(rng, plan, x, lo.transdata(x, src, dst, shape=given, c0=c0), reorder)
    assert ran >= 5
