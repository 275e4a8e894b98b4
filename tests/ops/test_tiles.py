import itertools
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import torch_layoutops as lo

NUMPY_MODES = {"zeros": "constant", "circular": "wrap", "reflect": "reflect", "replicate": "edge"}


def profile(name, n):
    middle = np.arange(n) - (n - 1) / 2
    lines = {
        "gaussian": np.exp(-0.5 * (middle / (n / 8)) ** 2),
        "linear": 1 - abs(middle) / (n / 2),
    }
    return lines.get(name, np.ones(n))


def oracle(fn, x, tiles, overlaps, modes, weights, reduce, scale):
    """Lists every value that lands on each cell."""
    sizes, starts, padded = x.shape[2:], [], x.numpy()
    for dim, (n, tile, overlap, mode) in enumerate(zip(sizes, tiles, overlaps, modes, strict=True)):
        each = [0]
        while each[-1] + tile < n or (mode == "circular" and tile <= n > each[-1] + tile - overlap):
            ahead = each[-1] + tile - overlap
            each.append(ahead if mode == "circular" else min(ahead, n - tile))
        starts.append(each)
        padded = np.pad(
            padded, [(0, tile * (d == dim + 2)) for d in range(x.dim())], NUMPY_MODES[mode]
        )
    found = {}
    for start in itertools.product(*starts):
        cells = padded[(..., *[slice(a, a + n) for a, n in zip(start, tiles, strict=True)])]
        tile = fn(torch.tensor(cells)).numpy()
        for cell in np.ndindex(tile.shape[2:]):
            if any(i >= n * scale for i, n in zip(cell, sizes, strict=True)):
                continue
            at = tuple(
                (a * scale + i) % (n * scale) for a, i, n in zip(start, cell, sizes, strict=True)
            )
            if isinstance(weights, str):
                weight = np.prod(
                    [profile(weights, n)[i] for n, i in zip(tile.shape[2:], cell, strict=True)]
                )
            else:
                weight = weights[cell].item()
            found.setdefault(at, []).append((tile[(..., *cell)], weight))
    out = np.zeros((*tile.shape[:2], *[n * scale for n in sizes]))
    for at, pairs in found.items():
        values, each = (np.array(side) for side in zip(*pairs, strict=True))
        total = np.tensordot(each, values, 1)
        results = {
            "mean": total / each.sum(),
            "sum": total,
            "max": values.max(0),
            "min": values.min(0),
        }
        out[(..., *at)] = results[reduce]
    return torch.tensor(out)


def test_drawn_calls_equal_the_definition():
    rng = random.Random(0)
    for _ in range(120):
        rank, scale = rng.randint(1, 3), rng.choice([1, 1, 2])
        sizes = [rng.randint(2, 12 // rank) for _ in range(rank)]
        tiles = [rng.randint(1, 8 // rank + 1) for _ in sizes]
        overlaps, modes = [rng.randrange(n) for n in tiles], rng.choices([*NUMPY_MODES], k=rank)
        own = torch.rand([n * scale for n in tiles], dtype=torch.float64) + 0.1
        weights = rng.choice(["constant", "gaussian", "linear", own])
        reduce = rng.choice(["mean", "mean", "sum", "max", "min"])

        def fn(t, scale=scale):
            """It depends on where the tile lies, changes the channels, and writes to its input."""
            mixed = t.add_(t.flatten(1).sum(1).view(-1, *[1] * (t.dim() - 1))).repeat_interleave(
                2, 1
            )
            return F.interpolate(mixed, scale_factor=scale)

        x = torch.randn(rng.randint(1, 2), 2, *sizes, dtype=torch.float64)
        expected, before = oracle(fn, x, tiles, overlaps, modes, weights, reduce, scale), x.clone()
        options = {"weights": weights, "reduce": reduce, "padding_mode": modes}
        given = rng.choice([x, x.numpy()])
        got = lo.map_tiles(fn, given, tiles, overlaps, batch_size=rng.randint(1, 5), **options)
        torch.testing.assert_close(got, expected)
        assert torch.equal(x, before)


def test_the_last_tile_ends_at_the_edge_and_batches_are_full():
    seen, x = [], torch.arange(1, 8).view(1, 1, 7)
    out = lo.map_tiles(
        lambda t: seen.append(t[:, 0].tolist()) or t, x, np.int64(4), [2], batch_size=2
    )
    assert seen == [[[1, 2, 3, 4], [3, 4, 5, 6]], [[4, 5, 6, 7]]]
    assert torch.equal(out, x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.uint8, torch.bool])
def test_gaussian_weights_leave_the_corners_as_they_are(dtype):
    x = (torch.rand(1, 2, 20, 24, 18) * 2).to(dtype)
    assert torch.equal(lo.map_tiles(torch.clone, x, 16, 5, weights="Gaussian"), x)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint64])
def test_a_mean_of_64_bit_integers_is_exact(dtype):
    labels = 2**59 + torch.arange(1, 5).view(1, 1, 4)
    merger, steps = lo.TileMerger(np.array(4)), iter([0, 1])
    out = lo.map_tiles(lambda t: (t + next(steps)).to(dtype), labels, 3, 2)
    merger.add(labels[..., :3].to(dtype), 0)
    merger.add((labels[..., 1:] + 1).to(dtype), 1)
    for merged in (out, merger.result()):  # 2.5 and 3.5 round to even
        assert merged.flatten().tolist() == [2**59 + n for n in (1, 2, 4, 5)]


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64, np.uint64])
def test_an_integer_out_saturates(dtype):
    x, limits = torch.tensor([[[1e30, -torch.inf, torch.nan, 2.5]]]), np.iinfo(dtype)
    high, *rest = lo.map_tiles(torch.clone, x, 2, out=np.ones((1, 1, 4), dtype)).ravel().tolist()
    assert limits.max - high <= limits.max >> 53 and rest == [limits.min, 0, 2]


@pytest.mark.parametrize("view", [torch.Tensor.detach, torch.Tensor.numpy])
def test_an_out_that_would_overwrite_unread_tiles_is_refused(view):
    whole = torch.arange(40.0).view(1, 2, 20)
    for out in (whole[:, :1, 4:], whole[:, :1, :16].view(1, 1, 4, 4).mT[..., 0]):
        with pytest.raises(RuntimeError, match="not to overlap"):
            lo.map_tiles(torch.neg, whole[:, :1, :16], 4, out=view(out))
    lo.map_tiles(torch.neg, whole[..., ::2], 4, 1, out=view(whole[..., 1::2]))
    assert torch.equal(whole[..., 1::2], -whole[..., ::2])


def test_float16_tiles_may_go_back_into_their_input_under_autocast():
    x, weights = torch.randn(1, 2, 7, 6).half(), np.ones((4, 4), ">f4")
    expected = -x
    with torch.autocast("cpu"):
        lo.map_tiles(torch.neg, x, 4, 2, weights=weights, padding_mode="circular", out=x)
    assert torch.equal(x, expected)


@pytest.mark.parametrize(
    "fn", [lambda t: F.avg_pool2d(t, 8), lambda t: F.interpolate(t, scale_factor=4)]
)
def test_a_model_may_scale(fn):
    x = torch.randn(1, 3, 72, 24)
    torch.testing.assert_close(lo.map_tiles(fn, x, 32, 8, weights="linear"), fn(x))


def test_a_panorama_has_no_seam():
    def run(x):
        return lo.map_tiles(
            lambda t: t.cumsum(-1), x, 8, 4, weights="linear", padding_mode=("zeros", "circular")
        )

    x = torch.randn(1, 1, 10, 32)
    torch.testing.assert_close(run(x.roll(4, -1)), run(x).roll(4, -1))


def test_from_a_memmap_to_a_memmap_it_holds_under_two_rows_of_tiles(tmp_path):
    shape = (1, 2, 640, 128)
    np.save(tmp_path / "in.npy", np.random.default_rng(0).uniform(-9, 300, shape).astype(">f4"))
    source = np.load(tmp_path / "in.npy", mmap_mode="r")
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", np.uint8, shape)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        assert lo.map_tiles(lambda t: t, source, 32, 24, out=out, padding_mode="circular") is out
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    peak_bytes = max(itertools.accumulate(e.nbytes() for e in events if e.name() == "[memory]"))
    assert peak_bytes < 2 * (2 * 32 * 128 * 4) + 3 * (2 * 32 * 32 * 4) + 2 * (2 * 8 * 128 * 8)
    assert abs(out - source.clip(0, 255)).max() <= 0.5001


@pytest.mark.parametrize("reduce", ["mean", "sum", "max"])
def test_gradients_reach_the_input_and_the_weights(reduce):
    def run(x, weights):
        merger = lo.TileMerger((6, 5), weights=weights, reduce=reduce)
        for start in ((0, 0), (1, 2), (2, 1)):
            merger.add(x[..., :4, :3] * sum(start), start)
        options = {"reduce": reduce, "padding_mode": ("circular", "zeros")}
        maps = [
            lo.map_tiles(lambda t: t.cumsum(-2).sin(), x, (4, 3), 1, weights=w, **options)
            for w in (weights, "gaussian")
        ]
        return merger.result(), *maps

    x, weights = (
        torch.rand(s, dtype=torch.float64).add(0.1).requires_grad_() for s in ((2, 1, 6, 5), (4, 3))
    )
    assert torch.autograd.gradcheck(run, (x, weights), fast_mode=True)


def test_gradients_flow_when_the_first_tile_needs_none():
    x = torch.rand(1, 1, 6, 6, dtype=torch.float64)
    x[..., :4, :4] = 0

    def run(gain, weights):
        def skipping_blanks(t):
            return t.cumsum(-1) * gain if t.any() else t

        return lo.map_tiles(skipping_blanks, x, 4, 2, weights=weights)

    gain, weights = (torch.rand(s, dtype=torch.float64) + 0.1 for s in ((), (4, 4)))
    assert torch.autograd.gradcheck(run, (gain.requires_grad_(), weights), fast_mode=True)
    assert torch.autograd.gradcheck(run, (gain.detach(), weights.requires_grad_()), fast_mode=True)


@pytest.mark.parametrize(
    ("reduce", "expected"),
    [("max", [1, 5, 3, 0]), ("min", [1, 2, 3, 0]), ("mean", [1, 4, 3, 0]), ("SUM", [1, 7, 3, 0])],
)
def test_a_merger_takes_tiles_in_any_order(reduce, expected):
    merger = lo.TileMerger(4, reduce=reduce)
    merger.add(torch.tensor([[[5, 3]]]), 1)
    early = merger.result()
    merger.add(torch.tensor([[[1, 2]]]), (0,))
    assert (early.tolist(), merger.result().tolist()) == ([[[0, 5, 3, 0]]], [[expected]])


def test_a_merger_blends_as_map_tiles_does():
    x, merger = torch.randn(2, 3, 10, 10).half(), lo.TileMerger(10, weights="gaussian")
    for top, left in itertools.product((4, 0), repeat=2):
        merger.add(x[..., top : top + 6, left : left + 6].flip(-1), (top, left))
    torch.testing.assert_close(
        merger.result(), lo.map_tiles(lambda t: t.flip(-1), x, 6, 2, weights="gaussian")
    )


def test_the_bar_is_drawn_only_when_asked(capsys):
    for progress in (False, True):
        lo.map_tiles(torch.neg, torch.ones(1, 1, 8), 2, progress=progress)
        assert ("4/4" in capsys.readouterr().err) == progress


X = torch.ones(1, 1, 20, 20)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"overlap": 8}, RuntimeError, "overlap < tile_size"),
        ({"overlap": 0.25}, TypeError, "overlap to be an int"),
        ({"tile_size": (8, 8, 8)}, RuntimeError, "1 or 2 entries"),
        ({"batch_size": 0}, RuntimeError, "batch_size"),
        ({"input": X[0, 0]}, RuntimeError, r"got shape \(20, 20\)"),
        ({"weights": "hann"}, RuntimeError, "weights to be one of"),
        ({"weights": -torch.ones(8, 8)}, RuntimeError, "none below 0"),
        ({"weights": torch.ones(4, 16)}, RuntimeError, r"\(8, 8\), but got \(4, 16\)"),
        ({"tile_size": 32, "padding_mode": ("pole", "circular")}, RuntimeError, "at least a tile"),
        (
            {"out": torch.ones(1, 2, 20, 20)},
            RuntimeError,
            r"\(1, 1, 20, 20\), but got \(1, 2, 20, 20\)",
        ),
        (
            {"fn": lambda t: F.avg_pool2d(t, 8)},
            RuntimeError,
            r"\(0, 0\).*\(1, 1, 8, 8\).*\(1, 1, 1, 1\).*1\.5",
        ),
        ({"fn": lambda t: t[0]}, RuntimeError, "as many tiles"),
        ({"fn": lambda t: (t, t)}, TypeError, "gave a tuple"),
        (
            {"fn": lambda t: t[..., : 8 - int(t.max())], "input": X * (torch.arange(20) > 9)},
            RuntimeError,
            r"\(0, 8\).*\(1, 1, 8, 7\).*like the first",
        ),
        ({"fn": lambda t: t.zero_()[5]}, IndexError, "index 5"),
    ],
)
def test_errors(options, error, message):
    with pytest.raises(error, match=message):
        lo.map_tiles(**{"fn": torch.neg, "input": X, "tile_size": 8} | options)
    assert X.eq(1).all()


@pytest.mark.parametrize(
    ("tile", "start"),
    [(X, (1, 0)), (X[..., :2], (0, -1)), (X[0], 0), (X.expand(2, -1, -1, -1), 0), (X.double(), 0)],
)
def test_a_merger_refuses_a_tile_that_does_not_fit(tile, start):
    merger = lo.TileMerger((20, 20))
    with pytest.raises(RuntimeError, match="a tile to have been added"):
        merger.result()
    merger.add(X, 0)
    with pytest.raises(RuntimeError, match="expected the tile at"):
        merger.add(tile, start)
    assert torch.equal(merger.result(), X)
