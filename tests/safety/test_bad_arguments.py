"""Absurd arguments, straight into torch.ops: the oracle's answer or a clear error, and at once."""

import warnings

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import oracles, strategies
from support.process import memory_cap
from support.samples import FIRST_SAMPLES, Sample, every_op
from support.tensors import assert_same_sums, random_terms

CAP_BYTES = 2**28
HUGE = [2**31 - 1, 2**31, 2**32 + 1, 2**40, 2**61, 2**62 - 1, 2**62, 2**63 - 2, 2**63 - 1]
NASTY = st.sampled_from([0, -1, 1, 2, -7, *HUGE, *(-n for n in HUGE), -(2**63)])


@st.composite
def valid_calls(draw, name):
    if name in ("col2im", "im2col"):
        call, layout = draw(strategies.window_calls()), draw(st.sampled_from(["ncl", "nlc"]))
        args = (*call.op_window, draw(st.sampled_from(["sum", "mean"])), layout)
        if name == "im2col":
            return call.image_shape, args
        return call.columns_shape(layout), (call.size, *args)
    if "pad" in name:
        call = draw(strategies.pad_calls())
        how = [mode == "constant" for mode in call.modes] if "circular" in name else call.modes
        return call.padded_shape if name.endswith("backward") else call.shape, (call.pad, how)
    if name == "permute":
        shape = draw(st.lists(st.integers(0, 5), max_size=5))
        return shape, (draw(st.permutations(range(len(shape)))),)
    if name == "transdata":
        pair = draw(st.sampled_from(strategies.FORMAT_PAIRS))
        sizes, src, dst = draw(strategies.format_calls(*pair))
        shape, *options = strategies.transdata_options(sizes, src, dst)
        stored, _ = oracles.places(src.name, sizes, *src[1:])
        return stored, (src.name, dst.name, shape and list(shape), *options)
    scene, shape = draw(st.sampled_from(list(oracles.HEAD_SCENES))), draw(strategies.head_shapes())
    return oracles.scene_input_shape(scene, shape, name.endswith("backward")), (scene, list(shape))


@st.composite
def spoiled_calls(draw, name):
    """A valid call with a few of its numbers replaced, or with a list or a rank changed."""
    shape, args = draw(valid_calls(name))
    shape, args = list(shape), [list(arg) if isinstance(arg, list) else arg for arg in args]
    numeric = [i for i, arg in enumerate(args) if isinstance(arg, (int, list))]
    modes = args[1] if name in ("pad", "pad_backward") else None
    for _ in range(draw(st.integers(1, 3))):
        place, kind = draw(st.sampled_from(numeric)), draw(st.integers(0, 9))
        target = shape if kind == 9 else args[place]
        if isinstance(target, int):
            args[place] = draw(NASTY)
        elif kind >= 8:
            longer = ["circular" if target is modes else 1, *target]
            target[:] = draw(st.sampled_from([[], target[1:], longer, target + target[-1:]]))
        elif target and not isinstance(target[0], (bool, str)):
            target[draw(st.integers(0, len(target) - 1))] = draw(NASTY)
    return Sample(name, tuple(shape), tuple(args))


@st.composite
def far_flung_windows(draw, name):
    """Huge paddings that huge strides or dilations cancel, so that the tensors stay small."""
    call = draw(strategies.window_calls())
    for dim in draw(st.sets(st.sampled_from(range(len(call.size))), min_size=1)):
        far, kernel = draw(st.sampled_from([*HUGE[:4], 2**59])), call.kernel[dim]
        before, after = draw(st.integers(0, 2)), draw(st.integers(0, 2))
        call.stride[dim] = far + draw(st.integers(-1, 1))
        if draw(st.booleans()):
            call.dilation[dim], after = far, after + kernel - 1
        call.padding[dim] = before * far, after * far + 3 * kernel * draw(st.booleans()) + 12
    reduce, layout = draw(st.sampled_from(["sum", "mean"])), draw(st.sampled_from(["ncl", "nlc"]))
    if name == "im2col":
        return Sample(name, call.image_shape, (*call.op_window, reduce, layout))
    return Sample(name, call.columns_shape(layout), (call.size, *call.op_window, reduce, layout))


def _transdata_answer(x, src, dst, shape, groups, c0, group_layout):
    if src not in strategies.BLOCKED:
        shape, order = x.shape, src
    else:
        order = strategies.BLOCKED.get(dst, dst)
    if "FRACTAL_NZ" in (src, dst):
        src, dst = (name if name == "FRACTAL_NZ" else "ND" for name in (src, dst))
    elif order != "ND":
        shape = [shape[order.index(axis)] for axis in ("NCHW" if len(order) == 4 else "NCDHW")]
    logical = oracles.unpack(
        x, tuple(shape), src, x.shape[-1] if x.dim() else 1, groups, group_layout
    )
    return oracles.pack(logical, dst, c0, groups, group_layout)


def answer(call, x):
    if call.name in ("col2im", "im2col"):
        *args, padding, stride, reduce, layout = call.args
        sides = padding * 2 if len(padding) == len(stride) else padding[::2] + padding[1::2]
        pairs = list(zip(sides[: len(stride)], sides[len(stride) :], strict=True))
        oracle = oracles.fold if call.name == "col2im" else oracles.unfold
        return oracle(x, *args, pairs, stride, reduce, layout)
    if call.name == "transdata":
        return _transdata_answer(x, *call.args)
    if call.name == "permute":
        return x.permute(*call.args)
    if "pad" in call.name:
        return getattr(oracles, call.name)(x, *call.args)
    return oracles.confusion_transpose(x, *call.args, call.name.endswith("backward"))


def attempt(call, x):
    try:
        with memory_cap(CAP_BYTES):
            result = call(x)
    except RuntimeError as error:
        result = error
    return result


def check(call, dtype, each_backend):
    """Returns whether the call gave a result."""
    x = random_terms(torch.Size(call.shape).numel(), dtype).view(call.shape)
    results = (attempt(call, x) for _ in each_backend())
    try:
        meta = call(x.to("meta"))
    except RuntimeError as refusal:
        assert str(refusal).startswith((f"{call.name}: expected", "Storage size calculation over"))
        for result in results:
            assert isinstance(result, RuntimeError)
            assert (
                str(result).partition(" and strides=")[0]
                == str(refusal).partition(" and strides=")[0]
            )
        return False
    if meta.numel() * meta.itemsize > CAP_BYTES:
        for result in results:
            assert "can't allocate memory" in str(result)
        return False
    expected = answer(call, x) if meta.numel() else None
    for result in results:
        assert isinstance(result, torch.Tensor), result
        assert result.shape == meta.shape
        if expected is not None:
            assert_same_sums(result, expected)
    return True


some_dtypes = st.sampled_from([torch.float32, torch.bfloat16, torch.complex128])


@pytest.mark.kernels
@pytest.mark.parametrize("name", [sample.name for sample in FIRST_SAMPLES])
@given(data=st.data())
def test_spoiled_calls(name, each_backend, data):
    check(data.draw(spoiled_calls(name)), data.draw(some_dtypes), each_backend)


@pytest.mark.kernels
@pytest.mark.parametrize("name", ["col2im", "im2col"])
@given(data=st.data())
def test_no_plan_or_scratch_grows_with_the_padding(name, each_backend, data):
    assert check(data.draw(far_flung_windows(name)), data.draw(some_dtypes), each_backend)


@pytest.mark.parametrize(
    "call",
    [
        Sample("im2col", (1, 1, 3), ([2**40], [1], [2**39], [1])),
        Sample("col2im", (1, 1, 1), ([2**40], [1], [1], [0], [2**40])),
        Sample("circular_pad", (1,), ([2**40, 0],)),
        Sample("circular_pad_backward", (1,), ([-(2**40), 0],)),
        Sample("transdata", (2, 2, 1, 1), ("NCHW", "FRACTAL_Z", None, 2, 2**40, "diagonal")),
    ],
    ids=lambda call: call.name,
)
def test_a_result_too_large_for_memory_fails_at_once(call, backend):
    assert "can't allocate memory" in str(attempt(call, torch.ones(call.shape)))


@pytest.mark.parametrize(
    ("call", "cells"),
    [
        (Sample("im2col", (1, 1, 2**40), ([2], [2**38], [0], [2**39])), 4),
        (Sample("im2col", (1, 1, 2**20, 2**20), ([2, 2], [1, 1], [0, 0], [2**19, 2**19])), 16),
        (Sample("circular_pad", (2, 2**40), ([3, 2 - 2**40],)), 10),
        (Sample("circular_pad_backward", (2, 2**40), ([0, 2**40 - 3], [True])), 6),
        (Sample("transdata", (1, 1, 2, 1, 2**40), ("NC1HWC0", "NCHW", [1, 3, 2, 1])), 6),
    ],
    ids=lambda value: getattr(value, "name", None),
)
@pytest.mark.parametrize("backend", ["native"], indirect=True)
def test_a_few_cells_of_a_vast_expanded_input_cost_little(call, cells, backend):
    result = attempt(call, torch.ones(1, dtype=torch.bfloat16).expand(call.shape))
    assert isinstance(result, torch.Tensor), result
    assert result.flatten().tolist() == [1] * cells


def _quantized(x):
    return torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)


@every_op
@pytest.mark.parametrize(
    "convert",
    [
        torch.Tensor.to_sparse,
        lambda x: x.flatten().to_mkldnn(),
        _quantized,
        lambda x: torch.nested.as_nested_tensor(list(x)),
        lambda x: torch.nested.as_nested_tensor(list(x), layout=torch.jagged),
    ],
    ids=["sparse", "mkldnn", "quantized", "nested", "jagged"],
)
def test_tensors_that_are_not_dense_are_refused(sample, convert):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # prototype and deprecation notices
        x = convert(sample.input(dtype=torch.float32))
    with pytest.raises(RuntimeError, match=sample.name):
        sample(x)
    if not x.is_quantized:
        with pytest.raises(RuntimeError, match=sample.name):
            sample(x.detach().requires_grad_())


@every_op
@pytest.mark.parametrize("dtype", [torch.bits8, torch.bits16, torch.uint4], ids=str)
def test_dtypes_that_only_hold_bits_move_but_do_not_add(sample, dtype, backend):
    integers = torch.int8 if dtype.itemsize == 1 else torch.int16
    x = sample.input().mul(20).to(integers)
    if sample.name in ("col2im", "circular_pad_backward", "pad_backward"):
        with pytest.raises(RuntimeError, match="expected input's dtype to be one that adds"):
            sample(x.view(dtype))
    else:
        assert torch.equal(sample(x.view(dtype)).view(integers), sample(x))
