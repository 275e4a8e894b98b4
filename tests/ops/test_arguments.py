"""The forms that arguments may take, and the error for each kind of bad one."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.tensors import assert_same_bits

import torch_layoutops as lo

ops = torch.ops.layoutops
IMAGE, COLUMNS = torch.randn(2, 3, 5, 5), torch.randn(2, 12, 16)
PACKED, WEIGHT = torch.zeros(2, 1, 5, 5, 8), torch.zeros(25, 1, 16, 8)


def outcome(function, *args, **kwargs):
    try:
        return function(*args, **kwargs).tolist()
    except (TypeError, RuntimeError) as error:
        return TypeError if isinstance(error, TypeError) else RuntimeError


def forms(n):
    accepted = [n, np.int32(n), (n, n), [n, n], torch.Size([n, n]), (np.int64(n), torch.tensor(n))]
    accepted += [np.array([n, n]), torch.tensor([n, n]), range(n, n + 2), (n, True)]
    refused = [None, float(n), (float(n), n), True, (True, n), (), (n,) * 4, torch.tensor([1.0, 1])]
    return accepted + refused


@pytest.mark.parametrize("name", ["kernel_size", "dilation", "padding", "stride"])
@pytest.mark.parametrize("form", forms(2), ids=repr)
def test_window_arguments_take_stock_s_forms(name, form):
    arguments = {"kernel_size": 2, name: form}
    expected = outcome(F.unfold, IMAGE, **arguments)
    assert outcome(lo.unfold, IMAGE, **arguments) == expected
    columns = torch.tensor(expected) if isinstance(expected, list) else COLUMNS
    assert outcome(lo.fold, columns, 5, **arguments) == outcome(F.fold, columns, 5, **arguments)


@pytest.mark.parametrize("form", forms(5), ids=repr)
def test_output_size_takes_stock_s_forms(form):
    assert outcome(lo.fold, COLUMNS, form, 2) == outcome(F.fold, COLUMNS, form, 2)


@pytest.mark.parametrize(
    "form",
    [(1, 2), [1, 2], torch.Size([1, 2]), (np.int64(1), torch.tensor(2)), 1, (1,), (1.0, 2), None],
    ids=repr,
)
def test_pad_takes_stock_s_forms(form):
    expected = outcome(F.pad, COLUMNS, form, "circular")
    assert outcome(lo.circular_pad, COLUMNS, form) == expected
    assert outcome(lo.pad, COLUMNS, form, "circular") == expected


@pytest.mark.parametrize("value", [None, 0, 0.0, 1, "0"], ids=repr)
def test_a_circular_pad_takes_stock_s_values(value):
    args = COLUMNS, (1, 1), "circular", value
    assert outcome(lo.pad, *args) == outcome(F.pad, *args)


def test_names_take_any_letter_case():
    def calls(case):
        window = {"padding": case("same"), "layout": case("nlc")}
        columns = lo.unfold(IMAGE, 2, **window)
        return [
            lo.fold(columns, 5, 2, reduce=case("mean"), **window),
            *(lo.pad(IMAGE, (1, 1, 1, 1), case(mode)) for mode in ("circular", "reflect")),
            lo.pad(IMAGE, (1, 1, 1, 1), [case("constant"), case("circular")]),
            lo.transdata(IMAGE, case("nchw"), 4, groups=2, group_layout=case("diagonal")),
            lo.confusion_transpose(COLUMNS, case("nd2nd_210")),
        ]

    for case in (str.upper, str.title, np.str_):
        torch.testing.assert_close(calls(case), calls(str), rtol=0, atol=0)


@pytest.mark.parametrize("sides", [(2, 1), (1, 4)], ids=["stock's", "ours"])
def test_a_pad_reads_an_iterator_once(sides):
    class Subclass(torch.Tensor):  # whose reflect pads go to stock, where stock takes them
        pass

    out = lo.pad(torch.arange(3.0)[None].as_subclass(Subclass), iter(sides), "reflect")
    assert out[0].tolist() == np.pad(np.arange(3), sides, "reflect").tolist()


@pytest.mark.parametrize(
    "endless",
    [
        lambda: range(10**12),
        itertools.count,
        lambda: torch.ones(1, dtype=torch.long).expand(10**12),
    ],
)
@pytest.mark.parametrize(
    "call",
    [
        lambda n: lo.unfold(IMAGE, n),
        lambda n: lo.unfold(IMAGE, 2, padding=n),
        lambda n: lo.unfold(IMAGE, 2, padding=(n, 0)),
        lambda n: lo.fold(COLUMNS, n, 2),
        lambda n: lo.circular_pad(IMAGE, n),
        lambda n: lo.pad(IMAGE, n),
        lambda n: lo.transdata(PACKED, 3, 0, shape=n),
        lambda n: lo.confusion_transpose(IMAGE, "NZ2ND_0213", n),
    ],
)
def test_an_endless_sequence_is_refused_at_once(call, endless):
    with pytest.raises(RuntimeError, match="to have at most 256 entries"):
        call(endless())


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_memory_format_applies_to_every_mode(mode):
    first, last = torch.contiguous_format, torch.channels_last
    for stored in (first, last):
        x = IMAGE.to(memory_format=stored)
        stock = F.pad(x, (1, 1, 2, 0), mode)
        assert lo.pad(x, (1, 1, 2, 0), mode).stride() == stock.stride()
        for asked, layout in [(first, first), (last, last), (torch.preserve_format, stored)]:
            out = lo.pad(x, (1, 1, 2, 0), mode, memory_format=asked)
            torch.testing.assert_close(out, stock.clone(memory_format=layout), check_stride=True)
    with pytest.raises(RuntimeError, match="memory_format to fit input's 3 dims"):
        lo.pad(COLUMNS, (1, 1), mode, memory_format=last)


def test_the_ops_take_aten_s_arguments():
    window = [2, 2], [1, 1], [1, 0], [1, 2]
    columns = torch.ops.aten.im2col(IMAGE, *window)
    assert_same_bits(ops.im2col(IMAGE, *window), columns)
    image = torch.ops.aten.col2im(columns, [5, 5], *window)
    assert_same_bits(ops.col2im(columns, [5, 5], *window), image)


def test_empty_inputs_that_stock_takes():
    assert lo.unfold(IMAGE[:0], 2).shape == (0, 12, 16)
    assert lo.fold(COLUMNS[:0], 5, 2).shape == (0, 3, 5, 5)
    assert lo.circular_pad(IMAGE[:, :0], (1, 1, 1, 1)).shape == (2, 0, 7, 7)
    assert lo.circular_pad(IMAGE[..., :0], (0, 0, 1, 1)).shape == (2, 3, 7, 0)


def call(function, *args, **kwargs):
    return lambda device: function(args[0].to(device), *args[1:], **kwargs)


# What the message must hold: the op, the argument, what was expected and what came.
BAD_VALUES = [
    (call(lo.unfold, IMAGE, 0), r"im2col: .*kernel_size to be at least 1, but got \(0, 0\)"),
    (call(lo.unfold, IMAGE, 2, 0), r"im2col: .*dilation to be at least 1, but got \(0, 0\)"),
    (call(lo.unfold, IMAGE, 2, 1, -1), r"im2col: .*padding to be at least 0, but got \(-1, -1\)"),
    (call(lo.unfold, IMAGE, 2, 1, 0, -2), r"im2col: .*stride to be at least 1, but got \(-2, -2\)"),
    (call(lo.unfold, IMAGE, 2, 1, "same", 0), "im2col: .*stride to be at least 1"),
    (call(lo.unfold, IMAGE, 6, stride=3), "im2col: .*fit the padded size 5, but kernel_size 6"),
    (call(lo.unfold, torch.ones(0, 1, 6, 6), 5, 2**62), "im2col: .*fit the padded size 6"),
    (call(lo.unfold, IMAGE, 2, padding=2**62), "im2col: .*padding to fit in int64"),
    (call(lo.unfold, IMAGE, 2, padding=2**31), "im2col: .*columns' size to fit in int64"),
    (call(lo.unfold, IMAGE, 2**64), f"unfold: .*kernel_size to fit in int64, but got {2**64}"),
    (call(lo.unfold, IMAGE[0, 0], 2), r"im2col: .*input to have 3 or 4 dims.*\(5, 5\)"),
    (call(lo.unfold, IMAGE[None], 2), "im2col: .*input to have 3 or 4 dims"),
    (call(lo.unfold, IMAGE[0, 0, 0], 2, padding="same"), "im2col: .*input to have 3 or 4 dims"),
    (call(lo.unfold, IMAGE[:, :0], 2), "im2col: .*input to have channels, but got 0"),
    (call(lo.unfold, IMAGE[..., :0], 1, padding=1), "im2col: .*size to be at least 1"),
    (call(lo.unfold, IMAGE, (2, 2), stride=(1,)), "unfold: .*same 1 to 3 entries.*'stride': 1"),
    (call(lo.unfold, IMAGE, 2, padding="full"), "unfold: .*'same' or 'valid', but got 'full'"),
    (call(lo.unfold, IMAGE, 2, padding=((1, 1, 1), 0)), r"unfold: .*\(before, after\)"),
    (call(lo.unfold, IMAGE, 2, layout="nhw"), "im2col: .*layout to be 'ncl' or 'nlc'.*'nhw'"),
    (call(ops.im2col, IMAGE, [2, 2], [1], [0, 0], [1, 1]), "im2col: .*dilation to have 2 entries"),
    (call(ops.im2col, IMAGE, [2, 2], [1, 1], [0] * 3, [1, 1]), "padding to have 2 or 4 entries"),
    (call(lo.fold, COLUMNS, 0, 2), r"col2im: .*output_size to be at least 1, but got \(0, 0\)"),
    (call(lo.fold, COLUMNS, 6, 2), "col2im: .*L dim to be 25.*but got 16"),
    (call(lo.fold, COLUMNS, 8, 5), "col2im: .*multiple of 25.*but got 12"),
    (call(lo.fold, COLUMNS[:, :0], 5, 2), "col2im: .*input to have channels, but got 0"),
    (call(lo.fold, IMAGE, 5, 2), "col2im: .*input to have 2 or 3 dims"),
    (call(lo.fold, COLUMNS, 5, 2, reduce="max"), "col2im: .*reduce to be 'sum' or 'mean'.*'max'"),
    (call(lo.fold, COLUMNS.bool(), 5, 2, reduce="mean"), "col2im: .*float or complex.*bool"),
    (call(lo.circular_pad, IMAGE, (1, 1, 1)), r"circular_pad: .*pad to have two.*\(1, 1, 1\)"),
    (call(lo.circular_pad, IMAGE, (1,) * 10), "circular_pad: .*at most 4 dims"),
    (call(lo.circular_pad, IMAGE, (-3, -3)), r"circular_pad: .*crop at most .* 5.*\(-3, -3\)"),
    (call(lo.circular_pad, IMAGE[..., :0], (1, 1)), "circular_pad: .*leave cells to wrap"),
    (call(lo.circular_pad, IMAGE, (2**62, 2**62)), "circular_pad: .*to fit in int64"),
    (
        call(lo.circular_pad, COLUMNS, (1, 1), memory_format=torch.channels_last),
        "circular_pad: .*memory_format to fit input's 3 dims, but got torch.channels_last",
    ),
    (call(lo.pad, IMAGE, (1, 1), ("circular",), 5), "pad: .*value to be None or 0.*5"),
    (call(lo.pad, IMAGE, (1, 1), ("wrap",)), "pad: .*each mode to be one of.*'wrap'"),
    (call(lo.pad, IMAGE, (1, 1), ("circular",) * 2), "pad: .*one mode for each of 1"),
    (call(ops.circular_pad_backward, IMAGE, [3, 3]), "circular_pad_backward: .*pad to fit grad"),
    (call(lo.transdata, IMAGE, "NCHH", "NCHW"), "transdata: .*src to be an order .*'NCHH'"),
    (call(lo.transdata, IMAGE, "NCHW", "NZ"), "transdata: .*dst to be an order .*'NZ'"),
    *(
        (call(lo.transdata, IMAGE, 0, n), f"transdata: .*dst to be one of the ids .*got {n}")
        for n in (12, 35, 47, -1)
    ),
    *(
        (call(lo.transdata, IMAGE, src, dst), f"transdata: .*same axes.*got {src} and {dst}")
        for src, dst in [
            ("NCHW", "NDC1HWC0"),
            ("NCHW", "NCDHW"),
            ("ND", "NCHW"),
            ("NCHW", "ND"),
            ("ND", "NC1HWC0"),
            ("FRACTAL_Z_3D", "ND"),
            ("FRACTAL_ZZ", "NC1HWC0"),
            ("FRACTAL_Z", "FRACTAL_Z_3D"),
            ("FRACTAL_NZ", "FRACTAL_Z"),
        ]
    ),
    (call(lo.transdata, COLUMNS, "NCHW", "NHWC"), r"transdata: .*4 dims.*\(2, 12, 16\)"),
    (call(lo.transdata, COLUMNS, "NCHW", "FRACTAL_NZ"), "transdata: .*input to have 4 dims"),
    (call(lo.transdata, IMAGE, "NC1HWC0", "NCHW"), "transdata: .*input to have 5 dims"),
    (call(lo.transdata, torch.ones(3), "ND", "FRACTAL_NZ"), "transdata: .*at least 2 dims"),
    (call(lo.transdata, IMAGE, "FRACTAL_NZ", "ND"), r"transdata: .*input to have shape.*16"),
    (call(lo.transdata, WEIGHT, "FRACTAL_Z", "NCHW"), "transdata: .*a shape to leave FRACTAL_Z"),
    (call(lo.transdata, PACKED, 3, 0, shape=(2, 9, 5, 5)), r"shape \(2, 2, 5, 5, 8\) for NC1HWC0"),
    (call(lo.transdata, PACKED, 3, 1, shape=(2, 3, 5, 5)), "transdata: .*input to have shape"),
    (call(lo.transdata, PACKED, 3, 0, shape=(2, 3, 5)), "transdata: .*shape to have 4 entries"),
    (call(lo.transdata, PACKED, 3, 0, shape=(2, -3, 5, 5)), "transdata: .*no negative size"),
    (call(lo.transdata, IMAGE, 0, 3, shape=(2, 4, 5, 5)), "transdata: .*input to have shape"),
    (call(lo.transdata, PACKED, 3, 0, c0=16), "transdata: .*c0 to be input's last dim, 8.*16"),
    (call(lo.transdata, IMAGE, 0, 3, c0=0), "transdata: .*c0 to be at least 1, but got 0"),
    (call(lo.transdata, IMAGE, 0, 3, c0=2**62), "transdata: .*to fit in int64"),
    (call(lo.transdata, IMAGE, 0, 1, c0=16), "transdata: .*no c0 for NCHW to NHWC, but got 16"),
    (call(lo.transdata, IMAGE, 2, 50, c0=8), "transdata: .*c0 to be 16 for format id 50.*8"),
    (call(lo.transdata, IMAGE, 0, 3, groups=0), "transdata: .*groups to be at least 1.*0"),
    (call(lo.transdata, IMAGE, 0, 3, groups=2), "transdata: .*groups to divide .* C = 3.*2"),
    (call(lo.transdata, IMAGE, 0, 4, groups=3), "transdata: .*groups to divide .* N = 2.*3"),
    (call(lo.transdata, IMAGE, 0, 1, groups=3), "transdata: .*groups to be 1 for NCHW to NHWC"),
    (call(lo.transdata, IMAGE, 2, 29, groups=2), "transdata: .*groups to be 1 for ND to FRACTAL"),
    (call(lo.transdata, IMAGE, 0, 3, group_layout="diagonal"), "transdata: .*FRACTAL_Z or"),
    (call(lo.transdata, IMAGE, 0, 4, group_layout="wide"), "transdata: .*group_layout .*'wide'"),
    (call(lo.confusion_transpose, IMAGE, "NZ"), "confusion_transpose: .*scene to be one .*'NZ'"),
    (call(lo.confusion_transpose, IMAGE, "NZ2ND_0213"), r"shape to be \(B, N, S, P\).*None"),
    (call(lo.confusion_transpose, IMAGE, "NZ2ND_0213", (1, 1, 1, 1)), "input to have shape"),
    (call(lo.confusion_transpose, IMAGE, "NZ2ND_0213", (1, -1, 1, 1)), "no negative size"),
    (call(lo.confusion_transpose, IMAGE, "ND2ND_102"), "confusion_transpose: .*to have 3 dims"),
    (call(lo.confusion_transpose, COLUMNS, "ND2ND_102", (1, 1, 1, 1)), "no shape for ND2ND_102"),
]


@pytest.mark.parametrize(("bad_call", "message"), BAD_VALUES, ids=[row[1] for row in BAD_VALUES])
def test_a_bad_value_is_explained_for_real_and_meta_tensors(bad_call, message, device):
    for where in (device, "meta"):
        with pytest.raises(RuntimeError, match=message):
            bad_call(where)


@pytest.mark.parametrize(
    ("bad_call", "message"),
    [
        (lambda: lo.unfold(IMAGE.numpy(), 2), "unfold: .*input to be a Tensor, but got ndarray"),
        (lambda: lo.unfold(IMAGE, 2.0), "unfold: .*kernel_size to be an int, but got float"),
        (lambda: lo.unfold(IMAGE, {3, 2}), "unfold: .*kernel_size to be an int, but got set"),
        (lambda: lo.unfold(IMAGE, "same"), "unfold: .*kernel_size to be an int, but got str"),
        (lambda: lo.unfold(IMAGE, 2, padding=((1.0, 1), 0)), "unfold: .*padding .*got float"),
        (lambda: lo.unfold(IMAGE, 2, layout=None), "unfold: .*layout to be a str.*NoneType"),
        (lambda: lo.fold(COLUMNS, None, 2), "fold: .*output_size to be an int.*NoneType"),
        (lambda: lo.fold(COLUMNS, 5, 2, reduce=1), "fold: .*reduce to be a str, but got int"),
        (lambda: lo.circular_pad([1], (1, 1)), "circular_pad: .*input to be a Tensor.*list"),
        (lambda: lo.circular_pad(IMAGE, 1), "circular_pad: .*pad to be a sequence of ints.*int"),
        (lambda: lo.circular_pad(IMAGE, (1, 1), memory_format=2), "memory_format to be .*int"),
        (lambda: lo.pad(IMAGE, (1, 1), 0), "pad: .*mode to be a str or a sequence of str.*int"),
        (lambda: lo.pad(IMAGE, (1, 1), (0,)), "pad: .*each mode to be a str, but got int"),
        (lambda: lo.pad(IMAGE, (1, 1), ("constant",), 1j), "pad: .*value to be .*complex"),
        (lambda: lo.transdata(IMAGE, None, 0), "transdata: .*src to be a str or a format id"),
        (lambda: lo.transdata(IMAGE, 0, 3, c0=8.0), "transdata: .*c0 to be an int.*float"),
        (lambda: lo.transdata(IMAGE, 0, 3, groups=None), "transdata: .*groups to be an int"),
        (lambda: lo.transdata(PACKED, 3, 0, shape=4), "transdata: .*shape to be a sequence"),
        (lambda: lo.confusion_transpose(IMAGE, 1), "confusion_transpose: .*scene to be a str"),
        (lambda: lo.backend_for("cpu"), "backend_for: .*tensor to be a Tensor, but got str"),
    ],
)
def test_a_bad_type_is_explained(bad_call, message):
    with pytest.raises(TypeError, match=message):
        bad_call()
