"""Kinds of CPU plan that random geometries rarely reach. Each case shows that it took its route."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import oracles
from support.tensors import Storage, assert_same_bits, assert_same_sums, make

import torch_layoutops as lo
from torch_layoutops import _backends
from torch_layoutops._backends import cpu
from torch_layoutops._backends.cpu.lower import tables
from torch_layoutops._backends.cpu.program import Stage
from torch_layoutops._backends.cpu.strategies import tuned
from torch_layoutops._ops import launches

CPU = torch.device("cpu")
OPS = torch.ops.layoutops


@pytest.fixture
def calls(monkeypatch, device):
    """The job of every call that the test makes, whichever back end runs it."""
    if device != CPU:
        pytest.skip("these are the CPU's plans")
    found, prepare = [], _backends.prepare

    def noting(task, fallback, x):
        found.append(cpu.job_for(task, x))
        return prepare(task, fallback, x)

    monkeypatch.setattr(_backends, "prepare", noting)
    monkeypatch.setattr(_backends, "for_any_size", lambda *args: None)
    launches.CACHE.clear()
    return found


def planned(job, avx512=False):
    """Planning needs no such instructions on this host."""
    return tuned(replace(job, element=job.element._replace(tables=avx512)))


def facts_of_step(step):
    kind, src, dst = step.kind.name, step.src.name, step.dst.name
    yield from (kind, f"{kind} from {src}", f"{src} to {dst}", f"{kind} from {src} to {dst}")
    yield f"{kind} of {step.run_bytes} bytes"
    yield from (name for name in ("from_zero", "src_ahead", "dst_ahead") if getattr(step, name))
    yield from ["prefetches"] * bool(step.src_ahead or step.dst_ahead)
    if overlap := step.overlap:
        yield from [f"{overlap.phases} phases", "overruns" if overlap.dense_bytes else "row ends"]
    if step.ways:
        yield from [f"{step.ways.number} ways"] + ["pairs"] * bool(step.ways.pair_stride)
    if rows := step.rows:
        yield from ["listed rows", f"{len(rows.src)} listed rows"] * bool(rows.src)
        yield from [f"{rows.src_count} rows"] + ["whole lines"] * rows.wide


def facts(calls, avx512=False):
    """Each is a whole phrase about a strategy, a stage or a step of these calls' plans."""
    found = set()
    for job in calls:
        _, strategy, program, _ = planned(job, avx512)
        found.add(strategy.name)
        for part in program.parts:
            if isinstance(part, Stage):
                found.update([f"{part.tiles} tiles"], *map(facts_of_step, part.setup + part.steps))
            elif getattr(part, "whole_rows", False):
                found.add("whole rows")
    return found


def assert_route(calls, marks=(), avx512=()):
    assert marks or avx512
    assert set(marks) <= facts(calls)
    assert set(avx512) <= facts(calls, avx512=True)


def check_windows(dtype, side, shape, window, layout="ncl", channels_last=False):
    size, strides = shape[2:], torch.empty(shape, device="meta").stride()
    if channels_last:
        strides = torch.empty((shape[0], *size, shape[1]), device="meta").movedim(-1, 1).stride()
    image, host = make(shape, dtype, Storage(strides, 0, side, 1), CPU)
    columns = lo.unfold(image, *window, layout=layout)
    assert_same_bits(columns, oracles.unfold(host, *window, layout=layout))
    columns, host = guarded_input(columns.shape, dtype, side, terms=True)
    folded = lo.fold(columns, size, *window, layout=layout)
    assert_same_sums(folded, oracles.fold(host, size, *window, layout=layout))


def check_packing(dtype, side, shape, packed_format):
    plain = "NCHW" if len(shape) == 4 else "ND"
    x, host = guarded_input(shape, dtype, side)
    packed = lo.transdata(x, plain, packed_format)
    assert_same_bits(packed, oracles.pack(host, packed_format, 32 // x.itemsize))
    guarded, _ = guarded_input(packed.shape, dtype, side)
    assert_same_bits(lo.transdata(guarded.copy_(packed), packed_format, plain, shape=shape), host)


def guarded_input(shape, dtype, side, terms=False):
    strides = torch.empty(shape, device="meta").stride()
    return make(shape, dtype, Storage(strides, 0, side, 1), CPU, terms)


@pytest.mark.kernels
@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
class TestRoutes:
    @pytest.mark.parametrize("side", ["before", "after"])
    @pytest.mark.parametrize(
        ("channels", "size", "kernel", "dilation", "pad", "stride", "layout", "marks"),
        [
            (40, (28, 28), (3, 3), (1, 1), 1, (2, 2), "ncl", ["2 phases", "overruns"]),
            (2, (60, 107), (7, 7), (1, 1), 3, (3, 3), "nlc", ["TRANSPOSE from INPUT", "3 phases"]),
            (2, (9, 301), (5, 7), (1, 1), 2, (2, 4), "ncl", ["4 phases"]),
            (1, (6, 70001), (3, 3), (1, 1), 1, (1, 2), "ncl", ["2 phases", "row ends"]),
            (2, (12, 200), (3, 11), (1, 1), 1, (2, 6), "ncl", ["FOLD_ROWS from INPUT to SCRATCH"]),
            (21, (30, 53), (7, 7), (1, 1), 3, (3, 3), "nlc", ["running_sums"]),
            (1, (64, 96), (32, 32), (1, 1), 0, (16, 32), "ncl", ["phases_as_planes", "9 ways"]),
            (2, (5, 40), (2, 3), (1, 30), 20, (1, 1), "ncl", ["1 phases"]),
            (1, (56, 56), (27, 27), (1, 1), 13, (1, 1), "nlc", ["running_sums"]),
            (
                64,
                (7, 7),
                (3, 3),
                (1, 1),
                1,
                (2, 2),
                "ncl",
                ["across_planes", "TRANSPOSE from SCRATCH"],
            ),
            (9, (96, 96), (3, 3), (1, 1), 1, (1, 1), "ncl", ["src_ahead"]),
        ],
        ids=[
            "stride 2",
            "thin tokens",
            "stride 4",
            "cut rows",
            "stride 6",
            "wide tokens",
            "few windows",
            "wide dilation",
            "huge tokens",
            "lanes",
            "cold",
        ],
    )
    def test_fold_and_unfold(
        self, calls, dtype, side, channels, size, kernel, dilation, pad, stride, layout, marks
    ):
        window = kernel, dilation, [(pad, pad)] * 2, stride
        check_windows(dtype, side, (1, channels, *size), window, layout)
        assert_route(calls, marks)

    @pytest.mark.parametrize("side", ["before", "after"])
    @pytest.mark.parametrize(
        ("shape", "kernel", "dilation", "pad", "stride", "options", "marks"),
        [
            ((1, 15, 14, 14), 3, 1, 1, 2, {}, ["unfold_by_tables", "PERMUTE from SCRATCH"]),
            (
                (3, 5, 9, 11),
                3,
                2,
                0,
                1,
                {},
                ["SPLICE from INPUT", "SPLICE_SUM from INPUT to OUTPUT"],
            ),
            ((2, 3, 13, 27), 5, 1, 4, 4, {}, ["PERMUTE from INPUT", "SPLICE_SUM"]),
            ((1, 7, 12, 15), 2, 1, 3, 3, {}, ["fold_by_tables"]),
            ((1, 3, 5, 6, 7), 3, 1, 1, 2, {}, ["PERMUTE from INPUT", "SPLICE_SUM"]),
            ((2, 2, 20, 36), 7, 1, 3, 3, {"layout": "nlc"}, ["SPLICE_SUM from SCRATCH"]),
            ((2, 21, 8, 8), 2, 1, 0, 2, {}, ["PERMUTE from INPUT to OUTPUT", "from_zero"]),
            ((2, 2, 1152), 256, 1, 0, 64, {"layout": "nlc"}, ["dense_runs", "SUM from INPUT"]),
            ((1, 3600, 14, 14), 3, 1, 1, 2, {}, ["fold_by_tables", "src_ahead", "dst_ahead"]),
        ],
        ids=[
            "stride 2",
            "stride 1",
            "stride 4",
            "gaps",
            "3-D",
            "tokens",
            "patches",
            "overlap-add",
            "cold",
        ],
    )
    def test_small_planes_by_tables(
        self, calls, dtype, side, shape, kernel, dilation, pad, stride, options, marks
    ):
        window = [[n] * (len(shape) - 2) for n in (kernel, dilation, (pad, pad), stride)]
        check_windows(dtype, side, shape, window, **options)
        assert_route(calls, avx512=marks)

    @pytest.mark.parametrize("side", ["before", "after"])
    @pytest.mark.parametrize(
        ("shape", "kernel", "dilation", "pad", "stride"),
        [
            ((1, 2, 224, 224), 7, 1, (2, 2), 4),
            ((2, 1, 151, 150), 5, 1, (2, 2), 1),
            ((1, 1, 419, 331), 3, 3, (5, 4), 2),
            ((1, 1, 400, 400), 2, 1, (7, 9), 3),
            ((1, 2, 5, 96, 100), 3, 1, (1, 1), 2),
        ],
        ids=["stride 4", "stride 1", "bands", "gaps", "3-D"],
    )
    def test_large_planes_go_in_bands(
        self, calls, dtype, side, shape, kernel, dilation, pad, stride
    ):
        window = [[n] * (len(shape) - 2) for n in (kernel, dilation, pad, stride)]
        check_windows(dtype, side, shape, window)
        for job in calls:
            _, strategy, program, _ = planned(job)
            assert strategy.name == "along_rows"
            assert sum(stage.tiles for stage in program.parts) > shape[0] * shape[1]

    @pytest.mark.parametrize("layout", ["ncl", "nlc"])
    def test_thin_phases_of_a_wide_stride_still_fill_vectors(self, calls, dtype, layout):
        window = (20, 20), (1, 1), [(2, 2)] * 2, (16, 16)
        check_windows(dtype, "after", (1, 32, 48, 48), window, layout)
        assert f"COPY of {dtype.itemsize} bytes" not in facts(calls)

    @pytest.mark.parametrize(("pad", "stride"), [(0, 16), (8, 32)])
    def test_the_phases_of_a_few_huge_windows_are_planes(self, calls, dtype, pad, stride):
        check_windows(
            dtype, "after", (1, 2, 80, 64), ((48, 48), (1, 1), [(pad, pad)] * 2, [stride] * 2)
        )
        assert_route(calls[1:], ["phases_as_planes"])

    @pytest.mark.parametrize("side", ["before", "after"])
    def test_each_small_plane_unfolds_as_one_tile(self, calls, dtype, side):
        check_windows(dtype, side, (1, 11, 41, 37), ((3, 3), (1, 1), [(0, 0)] * 2, (1, 1)))
        assert_route(calls, ["11 tiles"])

    def test_long_runs_prefetch_as_they_go(self, calls, dtype, monkeypatch):
        x, host = guarded_input((4500, 2004 // dtype.itemsize), dtype, "after")
        assert_same_bits(lo.circular_pad(x, (3, 0)), torch.cat([host[:, -3:], host], 1))
        assert_route(calls, ["plain_pad"])
        assert all(planned(job).program.ahead_bytes for job in calls)
        monkeypatch.setattr(cpu.core, "is_amd", True)
        assert not any(planned(job).program.ahead_bytes for job in calls)

    @pytest.mark.parametrize("layout", ["ncl", "nlc"])
    def test_very_long_windows(self, calls, dtype, layout):
        check_windows(dtype, "after", (1, 1, 260_001), [[17_000], [1], [(0, 3)], [12_750]], layout)
        assert_route(calls, ["phases_as_planes" if layout == "ncl" else "dense_runs"])

    @pytest.mark.parametrize("side", ["before", "after"])
    def test_overlap_add_with_hops_shorter_than_a_vector(self, calls, dtype, side):
        hop = 16 // dtype.itemsize
        check_windows(dtype, side, (2, 1, 130 * hop), [[3 * hop], [1], [(0, 0)], [hop]], "nlc")
        assert_route(calls, ["dense_runs", "SUM from INPUT"])

    @pytest.mark.parametrize(
        ("kernel", "pad", "stride"), [(7, 2, 4), (12, 2, 8), (3, 0, 3)], ids=["7/4", "12/8", "3/3"]
    )
    def test_tokens_with_thin_phases_are_transposed(self, calls, dtype, kernel, pad, stride):
        window = [[n] * 2 for n in (kernel, 1, (pad, pad), stride)]
        check_windows(dtype, "after", (6, 1, 48, 48), window, "nlc")
        assert_route(calls[1:], ["INPUT to SCRATCH"])

    def test_tables_round_every_16_bit_pattern(self, calls, dtype):
        every = torch.arange(-(2**15), 2**15).to(torch.int16)
        every = every.view(torch.bfloat16 if dtype.itemsize == 4 else dtype).to(dtype)
        half_ulp = (every.double() * torch.finfo(dtype).eps / 2).to(dtype)
        for partner in (half_ulp, half_ulp * 1.5, every, -every.roll(7)):
            # Pixel i + 1 adds tap 0 of window i + 1 to tap 1 of window i.
            x = torch.stack([every.view(-1, 64), partner.view(-1, 64).roll(-1, 1)], 1)
            for size, pad in ((65, (0, 0)), (64, (0, 1))):
                window = [2], [1], [pad], [1]
                assert_same_sums(lo.fold(x, [size], *window), oracles.fold(x, [size], *window))
        assert_route(calls, avx512=["SPLICE_SUM"])

    @pytest.mark.parametrize("side", ["before", "after"])
    @pytest.mark.parametrize("pad", [(1, 1, 1, 1), (3, 20, -1, 2), (-2, 3, 1, 1, 2, 0)], ids=str)
    def test_small_planes_pad_by_a_table(self, calls, dtype, side, pad):
        x, host = guarded_input((11, 3, 9, 10), dtype, side)
        assert_same_bits(lo.circular_pad(x, pad), oracles.circular_pad(host, pad))
        assert_route(calls, avx512=["PERMUTE"])

    @pytest.mark.parametrize("side", ["before", "after"])
    @pytest.mark.parametrize(
        "pad", [(1, 2, 1, 1), (3, 7, 0, 2), (0, 0, 9, 0), (2, 3, 1, 1, 2, 1)], ids=str
    )
    def test_small_planes_add_their_edges_by_a_table(self, calls, dtype, side, pad):
        shape = lo.circular_pad(torch.empty(11, 3, 9, 10, device="meta"), pad).shape
        grad, host = guarded_input(shape, dtype, side, terms=True)
        assert_same_sums(
            OPS.circular_pad_backward(grad, pad), oracles.circular_pad_backward(host, pad)
        )
        out = OPS.circular_pad_backward(torch.full(shape, -0.0, dtype=dtype), pad)
        assert_same_bits(out, torch.full(out.shape, -0.0, dtype=dtype))
        assert_route(calls, avx512=["PERMUTE_SUM"])

    @pytest.mark.parametrize("side", ["before", "after"])
    @pytest.mark.parametrize(
        "shape", [(2, 48, 7, 7), (64, 3, 3), (32, 4, 4), (3, 8, 5, 3)], ids=str
    )
    def test_planes_that_end_inside_a_line_share_a_table(self, calls, dtype, side, shape):
        pad = (1, 2, 1, 1)
        x, host = guarded_input(shape, dtype, side)
        out = lo.circular_pad(x, pad)
        assert_same_bits(out, oracles.circular_pad(host, pad))
        grad, host = guarded_input(out.shape, dtype, side, terms=True)
        assert_same_sums(
            OPS.circular_pad_backward(grad, pad), oracles.circular_pad_backward(host, pad)
        )
        assert_route(calls, avx512=["PERMUTE from INPUT", "PERMUTE_SUM"])

    @pytest.mark.parametrize("side", ["before", "after"])
    @pytest.mark.parametrize("channels", [16, 65, 131])
    @pytest.mark.parametrize("pad", [(1, 1, 1, 1), (9, 0, -1, 2)], ids=str)
    def test_small_channels_last_planes_pad_in_one_transpose(
        self, calls, dtype, side, channels, pad
    ):
        x, host = guarded_input((2, 7, 7, channels), dtype, side)
        x, host = x.movedim(-1, 1), host.movedim(-1, 1)
        out = lo.circular_pad(x, pad)
        assert_same_bits(out, oracles.circular_pad(host, pad))
        assert_route(calls, [f"{out[0, 0].numel()} listed rows"])

    @pytest.mark.parametrize("side", ["before", "after"])
    @pytest.mark.parametrize("channels", [1, 3])
    def test_few_channels_pack_by_a_table(self, calls, dtype, side, channels):
        x, host = guarded_input((2, channels, 16, 24), dtype, side)
        assert_same_bits(
            lo.transdata(x, "NCHW", "NC1HWC0"), oracles.pack(host, "NC1HWC0", 32 // x.itemsize)
        )
        assert_route(calls, avx512=["PERMUTE"])

    @pytest.mark.parametrize("width", [4, 8, 15, 32, 47, 64, 65, 200])
    @pytest.mark.parametrize("edge", [1, 2])
    def test_padded_rows_take_one_step(self, calls, dtype, width, edge):
        pad = (edge, edge, 1, 1)
        x, host = guarded_input((3, 5, width), dtype, "after")
        out = lo.circular_pad(x, pad)
        assert_same_bits(out, oracles.circular_pad(host, pad))
        grad, host = guarded_input(out.shape, dtype, "after", terms=True)
        assert_same_sums(
            OPS.circular_pad_backward(grad, pad), oracles.circular_pad_backward(host, pad)
        )
        assert_route(calls, ["whole rows"])
        assert_route(calls[1:], ["whole rows"])

    @pytest.mark.parametrize(
        ("shape", "marks"),
        [((256, 32, 3, 3), ["9 ways"]), ((256, 176, 5, 5), ["INPUT to SCRATCH", "dst_ahead"])],
        ids=["3x3", "cold 5x5"],
    )
    def test_weights_whose_rows_share_cache_sets(self, calls, dtype, shape, marks):
        x, host = guarded_input(shape, dtype, "after")
        packed = lo.transdata(x, "NCHW", "FRACTAL_Z", c0=16)
        assert_same_bits(packed, oracles.pack(host, "FRACTAL_Z"))
        assert_same_bits(lo.transdata(packed, "FRACTAL_Z", "NCHW", shape=shape), host)
        assert_route(calls, marks)

    @pytest.mark.parametrize("side", ["before", "after"])
    @pytest.mark.parametrize("taps", [(3, 1), (2, 2), (4, 2), (3, 3), (4, 4)], ids=str)
    def test_weights_pack_two_rows_to_a_line(self, calls, dtype, side, taps):
        check_packing(dtype, side, (48, 40, *taps), "FRACTAL_Z")
        assert_route(calls, avx512=["pairs", f"{taps[0] * taps[1]} ways"])

    @pytest.mark.parametrize("side", ["before", "after"])
    @pytest.mark.parametrize("size", [(4, 8), (9, 11), (96, 96)], ids=str)
    def test_a_block_of_channels_is_one_zip(self, calls, dtype, side, size):
        check_packing(dtype, side, (2, 48, *size), "NC1HWC0")
        assert_route(calls, ["TRANSPOSE"], avx512=[f"{32 // dtype.itemsize} ways"])

    @pytest.mark.parametrize("side", ["before", "after"])
    @pytest.mark.parametrize("shape", [(8, 64), (27, 200), (523, 2100)], ids=str)
    def test_runs_of_half_a_line_are_stacked(self, calls, dtype, side, shape):
        check_packing(dtype, side, shape, "FRACTAL_NZ")
        assert_route(calls, ["COPY of 32 bytes"])

    @pytest.mark.parametrize(
        ("shape", "packed_format"), [((1043, 2100), "FRACTAL_NZ"), ((530, 470, 3, 3), "FRACTAL_Z")]
    )
    def test_large_packings_prefetch(self, calls, dtype, shape, packed_format):
        check_packing(
            dtype,
            "after",
            (shape[0], shape[1] * 2 // dtype.itemsize + 40, *shape[2:]),
            packed_format,
        )
        assert_route(calls[:1], ["prefetches"])
        assert_route(calls[1:], ["prefetches"])

    def test_large_transposes_prefetch(self, calls, dtype):
        x, host = guarded_input((1, 260 // dtype.itemsize, 129, 131), dtype, "after")
        assert_same_bits(lo.transdata(x, "NCHW", "NHWC"), host.movedim(1, -1))
        assert_route(calls, ["TRANSPOSE", "prefetches"])

    def test_small_patches_are_short_zips(self, calls, dtype):
        window = (2, 2), (1, 1), [(0, 0)] * 2, (2, 2)
        check_windows(dtype, "after", (1, 216 // dtype.itemsize, 14, 14), window)
        assert_route(calls[:1], ["UNZIP"])
        assert_route(calls[1:], ["ZIP"])

    @pytest.mark.parametrize("pad", [(2, 2, 1, 3, 2, 1), (1, 0, -1, 2, 13, -2)], ids=str)
    def test_a_channels_last_volume_is_padded_by_slices(self, calls, dtype, pad):
        x, host = guarded_input((2, 7, 12, 13, 37), dtype, "after")
        x, host = x.movedim(-1, 1), host.movedim(-1, 1)
        assert_same_bits(lo.circular_pad(x, pad), oracles.circular_pad(host, pad))
        assert_route(calls, ["TRANSPOSE", "listed rows"])
        assert "COPY" not in facts(calls)

    def test_rgb_pixels_are_packed_by_a_table(self, calls, dtype):
        x, host = guarded_input((23, 56, 56, 3), dtype, "after")
        x, host = x.movedim(-1, 1), host.movedim(-1, 1)
        packed = lo.transdata(x, "NCHW", "NC1HWC0")
        assert_same_bits(packed, oracles.pack(host, "NC1HWC0", 32 // x.itemsize))
        assert_route(calls, avx512=["PERMUTE"])

    @pytest.mark.parametrize("side", ["before", "after"])
    @pytest.mark.parametrize("shape", [(2, 64, 5, 7), (1, 129, 4, 8)], ids=str)
    def test_transposes_store_whole_lines(self, calls, dtype, side, shape):
        x, host = guarded_input(shape, dtype, side)
        moved = lo.transdata(x, "NCHW", "NHWC")
        assert_same_bits(moved, host.movedim(1, -1))
        assert_same_bits(lo.transdata(moved, "NHWC", "NCHW"), host)
        assert_route(calls, avx512=["whole lines"])

    @pytest.mark.parametrize("layout", ["ncl", "nlc"])
    @pytest.mark.parametrize("windows", [4, 16, 33])
    @pytest.mark.parametrize("kernel", [2, 3, 4, 5, 7, 8, 9, 16])
    def test_folded_patches_lose_their_negative_zeros(self, calls, dtype, kernel, windows, layout):
        size = 2 * kernel, windows * kernel
        columns = lo.unfold(
            torch.full((1, 2, *size), -0.0, dtype=dtype), kernel, stride=kernel, layout=layout
        )
        out = lo.fold(columns, size, kernel, stride=kernel, layout=layout)
        assert_same_bits(out, torch.zeros(1, 2, *size, dtype=dtype))


@pytest.mark.kernels
@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize(
    ("dtype", "rows"),
    [(torch.int8, 10), (torch.int8, 15), (torch.bfloat16, 5), (torch.float16, 7)],
    ids=str,
)
def test_a_transpose_of_too_few_rows_for_a_half_vector(calls, dtype, rows, side):
    for length in (3, 8, 17, 32, 33, 75):
        x, host = guarded_input((1, rows, 1, length), dtype, side)
        assert_same_bits(lo.transdata(x, "NCHW", "NHWC"), host.movedim(1, -1))
    assert_route(calls[-1:], ["TRANSPOSE", f"{rows} rows"])


def test_a_permute_loads_only_between_its_origin_and_its_furthest_source():
    """A pad's two edges make a loop that runs backwards."""
    cells = np.arange(32)
    table = tables.permute(cells[::-1] + 3, cells, 4)
    offsets = np.frombuffer(table.table.moves.data, np.int32)[::2]
    assert offsets.min() >= 0
    assert offsets.max() + 64 == 35 * 4
    assert tables.permute(cells - 20, cells, 4) is None
