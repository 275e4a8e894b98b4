"""lo.npu, and the other ops on tagged tensors. torch_npu's own cast is the oracle."""

import gc
import io
import random
from importlib import import_module

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import torch_layoutops as lo

from .test_launch import OPS, sample

NZ = 29
DTYPES = [torch.float16, torch.bfloat16, torch.int8, torch.float32]
FORMATS = [
    ("FRACTAL_NZ", NZ, "ND", (21, 45)),
    ("FRACTAL_NZ", NZ, "ND", (2, 3, 16, 70)),
    ("NC1HWC0", 3, "NCHW", (2, 35, 3, 5)),
    ("FRACTAL_Z", 4, "NCHW", (18, 35, 3, 1)),
    ("NDC1HWC0", 32, "NCDHW", (2, 35, 2, 3, 2)),
    ("FRACTAL_Z_3D", 33, "NCDHW", (18, 35, 2, 1, 2)),
]


def numbers(shape, dtype=torch.float16, seed=0):
    """No zeros, so that padding cannot pass for data."""
    return torch.randint(1, 128, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def same(got, expected):
    if "950" in torch.npu.get_device_name():  # there, older releases copy no tagged tensor
        torch_npu = import_module("torch_npu")
        base = {3: 0, 4: 0, 32: 30, 33: 30, **dict.fromkeys((NZ, 50, 51), 2)}
        if (id := torch_npu.get_npu_format(got)) in base:
            got = torch_npu.npu_format_cast(got.detach(), base[id])
    torch.testing.assert_close(got.cpu(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("name", "id", "base", "shape"), FORMATS)
def test_our_tags_are_torch_npu_s(device, torch_npu, their_cast, name, id, base, shape, dtype):
    x = numbers(shape, dtype)
    theirs = their_cast(x, id)
    stored = lo.npu.as_packed(theirs)
    packed = lo.transdata(x, base, name, c0=stored.shape[-1])
    same(lo.transdata(stored, name, base, shape=shape), x)
    their_id = torch_npu.get_npu_format(theirs)
    for ours in (
        lo.npu.format_cast(x.to(device), name),
        lo.npu.format_cast(theirs, their_id),
        lo.npu.from_packed(packed.to(device), name, shape),
    ):
        assert torch_npu.get_npu_format(ours) == their_id
        assert (ours.shape, ours.stride()) == (theirs.shape, theirs.stride())
        assert torch_npu.get_storage_size(ours) == torch_npu.get_storage_size(theirs)
        same(ours, x)
        same(lo.npu.as_packed(ours), packed)
    for src in (their_id, name.lower()):
        same(lo.transdata(theirs, src, "ND"), x)
    same(lo.transdata(theirs, name, base, shape=shape), x)


@pytest.mark.parametrize("shape", [(20,), (20, 3), (20, 3, 5)])
@pytest.mark.parametrize(("id", "dtype"), [(3, torch.int8), (4, torch.float16)])
def test_few_dims_are_read_as_torch_npu_does(device, torch_npu, their_cast, id, dtype, shape):
    x = numbers(shape, dtype)
    theirs, ours = their_cast(x, id), lo.npu.format_cast(x.to(device), id)
    assert torch_npu.get_storage_size(ours) == torch_npu.get_storage_size(theirs)
    same(ours, x)
    same(lo.transdata(theirs, id, "ND"), x)


@pytest.mark.parametrize("seed", range(12))
def test_a_cast_from_any_strides_and_any_tag(device, soc, seed):
    rng = random.Random(seed)
    shape = [rng.choice(sizes) for sizes in ([1, 3, 17], [1, 16, 35], [2, 17], [1, 8, 33])]
    x = numbers([2 * size for size in shape], rng.choice(DTYPES))
    order = rng.sample(range(4), 4)
    steps = [rng.choice([0, 1, 1, 2]) * x.stride(dim) for dim in order]
    shape = [shape[dim] for dim in order]
    tagged = x.to(device).as_strided(shape, steps, 1)
    for format in rng.choices([NZ, 3, 4, 51 if "950" in soc else NZ, 2], k=3):
        tagged = lo.npu.format_cast(tagged, format)
        same(lo.transdata(tagged, "ND", "ND"), x.as_strided(shape, steps, 1))


def test_arguments_as_people_write_them(device, torch_npu):
    x = numbers((21, 45))
    packed = lo.transdata(x, "ND", NZ).to(device)
    for format in ("fractal_nz", np.int64(NZ), torch_npu.Format.FRACTAL_NZ, "FRACTAL_NZ_C0_16"):
        for tagged in (
            lo.npu.format_cast(x.to(device), format),
            lo.npu.from_packed(packed, format, np.array(x.shape)),
        ):
            assert torch_npu.get_npu_format(tagged) == NZ
            same(tagged, x)


@pytest.mark.parametrize("shape", [(), (5,), (0, 20), (3, 0, 20)])
def test_shapes_that_have_no_fractal(device, shape):
    x = numbers(shape)
    cast = lo.npu.format_cast(x.to(device), NZ)
    same(lo.transdata(lo.npu.from_packed(lo.npu.as_packed(cast), NZ, shape), "ND", "ND"), x)


def test_the_views_share_memory_keep_it_alive_and_leave_their_source_alone(device, torch_npu):
    x = numbers((21, 45))
    packed = lo.transdata(x, "ND", NZ)
    buffer = torch.stack([-packed, packed]).to(device)
    tagged = lo.npu.from_packed(buffer[1], NZ, x.shape)
    again = lo.npu.as_packed(tagged)
    assert tagged.data_ptr() == again.data_ptr() == buffer[1].data_ptr()
    assert [torch_npu.get_npu_format(t) == NZ for t in (buffer, tagged, again)] == [0, 1, 0]
    gc.collect()
    held = torch.npu.memory_allocated()
    del buffer
    again.copy_(2 * packed)
    same(tagged, 2 * x)
    del tagged
    assert torch.npu.memory_allocated() == held
    del again
    assert torch.npu.memory_allocated() < held


def test_memory_cannot_be_freed_under_an_alias(device):
    packed = numbers((1, 1, 16, 16)).to(device)
    aliases = [lo.npu.from_packed(packed, NZ, (16, 16)).detach() for _ in range(2)]
    while aliases:
        with pytest.raises(RuntimeError, match="resiz"):
            packed.untyped_storage().resize_(0)
        aliases.pop()
    packed.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="freed or shrunk"):
        lo.npu.from_packed(packed, NZ, (16, 16))


@pytest.mark.parametrize("packed_first", [False, True])
def test_clones_are_right_under_torch_npu_s_default_settings(device, soc, packed_first):
    if "950" in soc:
        pytest.skip("the 950 clones no tagged tensor")
    x = numbers((48, 64))
    torch.npu.config.allow_internal_format = False
    with pytest.warns(UserWarning, match="allow_internal_format = True"):
        if packed_first:
            tagged = lo.npu.from_packed(lo.transdata(x, "ND", NZ).to(device), NZ, x.shape)
        else:
            tagged = lo.npu.format_cast(x.to(device), NZ)
    same(tagged.clone(), x)


def test_a_tag_survives_saving(device, soc):
    if "950" in soc:
        pytest.skip("there, older releases of torch_npu save no tagged tensor")
    x, file = numbers((21, 45)), io.BytesIO()
    torch.save(lo.npu.format_cast(x.to(device), NZ), file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    same(loaded, x)
    same(lo.circular_pad(loaded, (0, 0)), x)


@pytest.mark.parametrize("format", [NZ, "ND", "NDHWC"])
def test_out_is_refilled_at_its_address(device, format):
    old, new = (numbers((1, 3, 2, 32, 32), seed=seed) for seed in (0, 1))
    out = torch.nn.Parameter(lo.npu.format_cast(old.to(device), format))
    address, version = out.data_ptr(), out._version
    with torch.no_grad():
        assert lo.npu.format_cast(new.to(device), format, out=out) is out
        same(lo.npu.format_cast(out, "ND"), new)
        lo.npu.format_cast(out.mT, format, out=out)
    same(lo.npu.format_cast(out, "ND"), new.mT)
    assert out.data_ptr() == address
    assert out._version > version


def test_derivatives(device):
    x, grad = numbers((21, 45)), numbers((21, 45), seed=1)
    packed_grad = lo.transdata(grad, "ND", NZ)
    for op, value, tangent, image in [
        (lambda t: lo.npu.format_cast(t, NZ), x.to(device), grad, grad),
        (lambda t: lo.transdata(t, NZ, "ND"), lo.npu.format_cast(x.to(device), NZ), grad, grad),
        (lo.npu.as_packed, lo.npu.format_cast(x.to(device), NZ), grad, packed_grad),
        (
            lambda t: lo.npu.from_packed(t, NZ, x.shape),
            lo.transdata(x.to(device), "ND", NZ),
            packed_grad,
            grad,
        ),
    ]:
        leaf = value.detach().requires_grad_()
        same(torch.autograd.grad(op(leaf), leaf, image.to(device))[0], tangent)
        with torch.autograd.forward_ad.dual_level():
            out = op(torch.autograd.forward_ad.make_dual(value, tangent.to(device)))
            same(torch.autograd.forward_ad.unpack_dual(out).tangent, image)


def test_autograd_notices_a_write_through_the_other_view(device):
    weight = lo.npu.format_cast(numbers((16, 16)).to(device), NZ)
    version = weight._version
    lo.npu.as_packed(weight).copy_(numbers((1, 1, 16, 16)))
    assert weight._version > version


def test_under_the_compiler_and_the_transforms(device, torch_npu):
    def step(x):
        tagged = lo.npu.format_cast(x, NZ)
        return tagged, lo.transdata(tagged, NZ, "ND")

    def there_and_back(x, out):
        lo.npu.format_cast(x, NZ, out=out)
        return lo.npu.from_packed(lo.npu.as_packed(out), NZ, x.shape)

    compiled = torch.compile(step, backend="aot_eager", fullgraph=True, dynamic=True)
    for x in (numbers((21, 45)), numbers((40, 17))):
        tagged, plain = compiled(x.to(device))
        assert torch_npu.get_npu_format(tagged) == NZ
        same(tagged, x)
        same(plain, x)
    alias = torch.compile(there_and_back, backend="aot_eager")(x.neg().to(device), tagged)
    assert alias.data_ptr() == tagged.data_ptr()
    same(alias, x.neg())
    batch = numbers((3, 2, 20, 5, 2))
    for format in (NZ, 3):
        same(torch.vmap(lo.npu.format_cast, (0, None))(batch.to(device), format), batch)
    with pytest.raises(RuntimeError, match="done to its memory"):
        make_fx(there_and_back)(x.to(device), tagged)


BAD_CALLS = {
    r"which takes c0=(16|8), but got \(12,": lambda x, t: lo.npu.from_packed(
        lo.transdata(x, "ND", NZ, c0=4), NZ, x.shape
    ),
    r"have shape \(., 3, 16, ": lambda x, t: lo.npu.from_packed(lo.npu.as_packed(t), NZ, (33, 48)),
    "expected packed to have shape": lambda x, t: lo.npu.from_packed(x.flatten(), NZ, x.shape),
    "packed to be contiguous": lambda x, t: lo.npu.from_packed(
        lo.npu.as_packed(t).mT.contiguous().mT, NZ, x.shape
    ),
    "no tag of its own": lambda x, t: lo.npu.from_packed(
        lo.npu.format_cast(lo.npu.as_packed(t), NZ), NZ, x.shape
    ),
    "no negative size": lambda x, t: lo.npu.from_packed(x, NZ, (-1, 48)),
    "on an NPU, but got one on cpu": lambda x, t: lo.npu.from_packed(x.cpu(), NZ, x.shape),
    "a whole tagged tensor": lambda x, t: lo.npu.as_packed(t[1:]),
    "format to be one of.*'NZ'": lambda x, t: lo.npu.format_cast(x, "NZ"),
    "format to be one of.*16$": lambda x, t: lo.npu.format_cast(x, 16),
    "expected 5 dims": lambda x, t: lo.npu.format_cast(x, "NDC1HWC0"),
    "at most 4 bytes": lambda x, t: lo.npu.format_cast(x.view(torch.int64), NZ),
    "out to be torch.float32 of shape": lambda x, t: lo.npu.format_cast(x[1:], NZ, out=t),
    "and no tag": lambda x, t: lo.npu.format_cast(t, NZ, out=x),
    "tensor in format 3": lambda x, t: lo.npu.format_cast(x, 3, out=t),
    r"strides \(1, 48\)": lambda x, t: lo.npu.format_cast(x.T, NZ, out=t.T),
    "torch.no_grad": lambda x, t: lo.npu.format_cast(x.requires_grad_(), NZ, out=t),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_calls(device, message):
    x = numbers((32, 48), torch.float32).to(device)
    with pytest.raises(RuntimeError, match=message):
        BAD_CALLS[message](x, lo.npu.format_cast(x, NZ))


def test_only_the_950_names_another_c0(device, torch_npu, soc):
    x = numbers((21, 45))
    if "950" not in soc:
        with pytest.raises(RuntimeError, match="has C0 = 16 for 2-byte items"):
            lo.npu.format_cast(x.to(device), 51)
        return
    tagged = lo.npu.from_packed(lo.transdata(x, "ND", 51).to(device), 51, x.shape)
    assert torch_npu.get_npu_format(tagged) == 51
    same(tagged, x)


@pytest.mark.parametrize("id", [3, NZ])
@pytest.mark.parametrize("name", OPS)
def test_every_op_reads_a_tagged_tensor(device, their_cast, name, id):
    x = sample(dtype=torch.float16)
    for given in (x.to(device), their_cast(x, id), x.to(device)):  # they share a cache entry
        same(OPS[name](given), OPS[name](x))


VIEWS = {
    "reshaped": lambda x: x.view(4, 48, 32),
    "tail": lambda x: x[1:],
    "strided": lambda x: x.mT[:, ::2],
    "transposed": lambda x: x.mT,
    "same_size_dtype": lambda x: x.view(torch.int16),
    "bytes": lambda x: x.view(torch.int8)[..., 3:],
    "detached": lambda x: x[:, 5:].detach(),
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("view", VIEWS)
def test_views_of_a_tagged_tensor(their_cast, view, mode):
    with mode():
        x = numbers((4, 32, 48))
        ours, expected = VIEWS[view](their_cast(x, NZ)), VIEWS[view](x)
        same(lo.circular_pad(ours, (1, 2)), lo.circular_pad(expected, (1, 2)))
        same(lo.transdata(ours, NZ, "ND"), expected)
        same(lo.npu.format_cast(ours, NZ), expected)


@pytest.mark.parametrize("columns", [128, 192])  # the first has as many bytes with either C0
def test_int4_weights(torch_npu, their_cast, columns):
    weight = numbers((32, columns), torch.int32) % 8
    words = (weight.view(32, -1, 8) << 4 * torch.arange(8)).sum(-1).int()  # low nibble first
    packed = torch_npu.npu_convert_weight_to_int4pack(their_cast(weight, NZ))
    same(lo.transdata(packed, NZ, "ND"), words)
    same(lo.circular_pad(packed, (1, 1)), lo.circular_pad(words, (1, 1)))
    stored = lo.npu.as_packed(packed)
    same(stored, lo.transdata(words, "ND", NZ, c0=stored.shape[-1]))
