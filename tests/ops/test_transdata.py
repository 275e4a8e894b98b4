import pytest
import torch
from support import oracles
from support.strategies import BLOCKED
from support.tensors import DTYPES, assert_same_bits, random_bits

import torch_layoutops as lo

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("backend")]


def sample(*shape, dtype=torch.float16):
    return random_bits(torch.Size(shape).numel(), dtype).view(shape)


def test_ragged_matrix_there_and_back(device):
    x = sample(13, 30)
    packed = lo.transdata(x.to(device), "ND", "FRACTAL_NZ")
    assert packed.shape == (2, 1, 16, 16)
    assert_same_bits(lo.transdata(packed, "FRACTAL_NZ", "ND", shape=(13, 30)), x)


@pytest.mark.parametrize("shape", [(13, 30), (2, 3, 33, 17), (200, 300), (0, 5)])
@pytest.mark.parametrize(("dtype", "c0"), [(torch.int8, 32), (torch.half, 5), (torch.float32, 8)])
def test_the_other_matrix_formats(shape, dtype, c0, device):
    x = sample(*shape, dtype=dtype)
    stored = oracles.pack(x, "FRACTAL_ZZ", c0), oracles.pack(x.mT, "FRACTAL_NZ", c0)
    for name, packed in zip(("FRACTAL_ZZ", "fractal_z"), stored, strict=True):
        assert_same_bits(lo.transdata(x.to(device), "ND", name, c0=c0), packed)
        assert_same_bits(lo.transdata(packed.to(device), name, "nd", shape=shape), x)
        padded = lo.transdata(packed.to(device), name, "ND")
        assert_same_bits(padded[..., : shape[-2], : shape[-1]], x)


@pytest.mark.parametrize("src", ["FRACTAL_NZ", "FRACTAL_ZZ"])
@pytest.mark.parametrize("dst", ["FRACTAL_NZ", "FRACTAL_ZZ"])
def test_matrix_formats_pair_with_each_other(src, dst, device):
    x = sample(2, 33, 21)
    packed, expected = oracles.pack(x, src, 5).to(device), oracles.pack(x, dst, 16)
    for shape in (x.shape, None):
        assert_same_bits(lo.transdata(packed, src, dst, shape=shape), expected)
    if device.type == "cpu":
        out = torch.vmap(lambda one: lo.transdata(one, src, dst))(packed.requires_grad_())
        assert_same_bits(out.detach(), expected)
        assert_same_bits(torch.autograd.grad(out, packed, expected)[0], packed.detach())


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_c0_defaults_to_32_bytes(dtype, device):
    x = sample(17, 33, dtype=dtype)
    expected = oracles.pack(x, "FRACTAL_NZ", 32 // dtype.itemsize)
    assert_same_bits(lo.transdata(x.to(device), "ND", "FRACTAL_NZ"), expected)


def test_blocked_to_blocked_takes_the_default_c0_not_the_source_one(device):
    x = sample(2, 20, 3, 3)
    out = lo.transdata(oracles.pack(x, "NC1HWC0", 4).to(device), "NC1HWC0", "FRACTAL_Z")
    assert_same_bits(out, oracles.pack(x, "FRACTAL_Z", 16))


@pytest.mark.parametrize(
    ("name", "stored", "kept"),
    [
        ("NC1HWC0", (2, 3, 4, 5, 8), (2, 24, 4, 5)),
        ("NDC1HWC0", (2, 6, 3, 4, 5, 8), (2, 24, 6, 4, 5)),
        ("FRACTAL_NZ", (2, 3, 2, 16, 8), (2, 32, 24)),
    ],
)
def test_without_a_shape_the_padding_stays(name, stored, kept, device):
    x = sample(*stored)
    out = lo.transdata(x.to(device), name, BLOCKED[name])
    assert_same_bits(out, oracles.unpack(x, kept, name, 8))


@pytest.mark.parametrize(("name", "rank"), [("NHWC", 4), ("HWCN", 4), ("DHWCN", 5)])
def test_fractal_nz_packs_the_last_two_dims_as_stored(name, rank, device):
    x = sample(*(2, 3, 2, 18, 20)[-rank:])
    packed = lo.transdata(x.to(device), name, "FRACTAL_NZ")
    assert_same_bits(packed, oracles.pack(x, "FRACTAL_NZ"))
    assert_same_bits(lo.transdata(packed, "FRACTAL_NZ", name, shape=x.shape), x)


@pytest.mark.parametrize(("group_layout", "blocks"), [("diagonal", 18), ("stacked", 288)])
def test_depthwise_weight(group_layout, blocks, device):
    x = sample(32, 1, 3, 3).to(device)
    out = lo.transdata(x, "NCHW", "FRACTAL_Z", groups=32, group_layout=group_layout)
    assert out.shape == (blocks, 1, 16, 16)


@pytest.mark.parametrize(
    ("ids", "names", "c0"),
    [
        ((0, 3), ("nchw", "nc1hwc0"), None),
        ((1, 4), ("NHWC", "Fractal_Z"), None),
        ((16, 0), ("hwcn", "NCHW"), None),
        ((30, 32), ("NCDHW", "NDC1HWC0"), None),
        ((27, 33), ("NDHWC", "fractal_z_3d"), None),
        *(
            ((2, number), ("nd", "fractal_nz"), c0)
            for number, c0 in {29: None, 50: 16, 51: 32, 52: 2, 53: 4, 54: 8}.items()
        ),
    ],
)
def test_format_ids_and_letter_case(ids, names, c0, device):
    x = sample(*(2, 3, 4, 5, 6)[: len(names[0])], dtype=torch.float32).to(device)
    expected = lo.transdata(x, names[0].upper(), names[1].upper(), c0=c0).cpu()
    assert_same_bits(lo.transdata(x, *names, c0=c0), expected)
    assert_same_bits(lo.transdata(x, *ids), expected)
    assert_same_bits(lo.transdata(expected.to(device), *ids[::-1], shape=x.shape), x.cpu())
