"""What programs, exported graphs and stored weights rely on. Add rows, but change none."""

import inspect
from operator import attrgetter

import pytest
import torch
from support.samples import SAMPLES

import torch_layoutops as lo

_WINDOW = (
    "SymInt[] kernel_size, SymInt[] dilation, SymInt[] padding, SymInt[] stride, "
    'str reduce="sum", str layout="ncl"'
)
_PRODUCT = "SymInt[] kernel_size, SymInt[] dilation, SymInt[] padding, SymInt[] stride, str[] mode"
SCHEMAS = {
    "aggregate": f"Tensor input, Tensor weights, {_PRODUCT}",
    "correlate": f"Tensor input, Tensor query, {_PRODUCT}, SymInt groups",
    "splat": f"Tensor values, Tensor weights, SymInt[] output_size, {_PRODUCT}",
    "col2im": f"Tensor input, SymInt[] output_size, {_WINDOW}",
    "im2col": f"Tensor input, {_WINDOW}",
    "circular_pad": (
        "Tensor input, SymInt[] pad, bool[]? constant=None, float? value=None, "
        "MemoryFormat? memory_format=None"
    ),
    "circular_pad_backward": (
        "Tensor grad, SymInt[] pad, bool[]? constant=None, MemoryFormat? memory_format=None"
    ),
    "pad": (
        "Tensor input, SymInt[] pad, str[] mode, float? value=None, "
        "MemoryFormat? memory_format=None"
    ),
    "pad_backward": "Tensor grad, SymInt[] pad, str[] mode, MemoryFormat? memory_format=None",
    "transdata": (
        "Tensor input, str src, str dst, SymInt[]? shape=None, int groups=1, SymInt? c0=None, "
        'str group_layout="stacked"'
    ),
    "confusion_transpose": "Tensor input, str scene, SymInt[]? shape=None",
    "confusion_transpose_backward": "Tensor grad, str scene, SymInt[]? shape=None",
    "permute": "Tensor input, int[] dims",
    "format_cast": "Tensor input, int format",
    "from_pixels": (
        "Tensor images, str pixels, str dst, ScalarType dtype, float[] mean, float[] scale, "
        "str order, str matrix, SymInt[] pad, str[] mode, float? value, SymInt? c0"
    ),
    "from_planes": (
        "Tensor first, Tensor second, Tensor third, str colours, str dst, ScalarType dtype, "
        "float[] mean, float[] scale, str order, str matrix, SymInt[] pad, str[] mode, "
        "float[] value, SymInt? c0, SymInt[]? size, bool antialias"
    ),
}
_SLIDING = "kernel_size, dilation=1, padding=0, stride=1, *"
SIGNATURES = {
    "aggregate": f"(input, weights, {_SLIDING}, padding_mode='zeros')",
    "correlate": f"(input, query, {_SLIDING}, groups=1, padding_mode='zeros')",
    "splat": f"(values, weights, output_size, {_SLIDING}, padding_mode='zeros')",
    "fold": (
        "(input, output_size, kernel_size, dilation=1, padding=0, stride=1, *, reduce='sum', "
        "layout='ncl', padding_mode='zeros')"
    ),
    "unfold": (
        "(input, kernel_size, dilation=1, padding=0, stride=1, *, layout='ncl', "
        "padding_mode='zeros')"
    ),
    "conv": (
        "(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1, *, "
        "padding_mode='zeros')"
    ),
    "conv_transpose": (
        "(input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1, "
        "*, padding_mode='zeros')"
    ),
    "convert": "(model, *, padding_mode=None, save_memory=False)",
    "circular_pad": "(input, pad, *, memory_format=torch.contiguous_format)",
    "pad": "(input, pad, mode='constant', value=None, *, memory_format=None)",
    "transdata": "(input, src, dst, *, shape=None, groups=1, c0=None, group_layout='stacked')",
    "confusion_transpose": "(input, scene, shape=None)",
    "from_pixels": (
        "(images, pixels, dst='NCHW', *, dtype=torch.float32, mean=0.0, scale=1.0, order='RGB', "
        "matrix='bt601', pad=None, mode='constant', value=None, c0=None, size=None, "
        "antialias=False)"
    ),
    "letterbox": "(source_size, target_size)",
    "map_tiles": (
        "(fn, input, tile_size, overlap=0, *, batch_size=1, weights='constant', reduce='mean', "
        "padding_mode='zeros', out=None, progress=False)"
    ),
    "TileMerger": "(output_size, *, weights='constant', reduce='mean')",
    "backend_for": "(tensor)",
    "npu.format_cast": "(input, format, *, out=None)",
    "npu.from_packed": "(packed, format, shape)",
    "npu.as_packed": "(tensor)",
}


def test_op_schemas():
    registered = {str(s) for s in torch._C._jit_get_all_schemas() if "layoutops::" in s.name}
    assert registered == {f"layoutops::{op}({args}) -> Tensor" for op, args in SCHEMAS.items()}


def test_the_shared_samples_cover_every_op():
    apart = {"format_cast", "from_pixels", "from_planes"}  # these are tested apart
    apart |= {"aggregate", "correlate", "splat"}  # they take two tensors: see test_products.py
    assert {sample.name for sample in SAMPLES} == set(SCHEMAS) - apart


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    parameters = inspect.signature(attrgetter(name)(lo)).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    assert str(bare) == SIGNATURES[name]


def test_the_ops_names_are_the_same_functions():
    assert (lo.col2im, lo.im2col) == (lo.fold, lo.unfold)


# The input counts from 1 in storage order. Each row gives the packed shape, then the flat offset at
# which each input cell lands. Every other cell is zero.
PACKED = [
    ("NCHW", (1, 3, 1, 2), "NC1HWC0", {"c0": 2}, (1, 2, 1, 2, 2), [0, 2, 1, 3, 4, 6]),
    ("NHWC", (1, 2, 1, 3), "NC1HWC0", {}, (1, 1, 2, 1, 16), [0, 1, 2, 16, 17, 18]),
    ("NCHW", (1, 6, 1, 1), "NC1HWC0", {"c0": 2, "groups": 2}, (1, 4, 1, 1, 2), [0, 1, 2, 4, 5, 6]),
    ("NCDHW", (1, 3, 2, 1, 1), "NDC1HWC0", {"c0": 2}, (1, 2, 2, 1, 1, 2), [0, 4, 1, 5, 2, 6]),
    (
        *("NCHW", (2, 3, 1, 2), "FRACTAL_Z", {"c0": 2}, (4, 1, 16, 2)),
        [0, 32, 1, 33, 64, 96, 2, 34, 3, 35, 66, 98],
    ),
    ("HWCN", (2, 1, 1, 2), "FRACTAL_Z", {}, (2, 1, 16, 16), [0, 16, 256, 272]),
    ("NCHW", (4, 1, 1, 1), "FRACTAL_Z", {"groups": 2}, (2, 1, 16, 16), [0, 16, 256, 272]),
    (
        *("NCHW", (4, 1, 1, 1), "FRACTAL_Z", {"groups": 2, "group_layout": "diagonal"}),
        *((1, 1, 16, 16), [0, 16, 33, 49]),
    ),
    ("NCDHW", (1, 3, 2, 1, 1), "FRACTAL_Z_3D", {"c0": 2}, (4, 1, 16, 2), [0, 64, 1, 65, 32, 96]),
    (
        *("NCDHW", (2, 1, 2, 1, 1), "FRACTAL_Z_3D", {"groups": 2, "group_layout": "diagonal"}),
        *((2, 1, 16, 16), [0, 256, 17, 273]),
    ),
    ("ND", (2, 3), "FRACTAL_NZ", {"c0": 2}, (2, 1, 16, 2), [0, 1, 32, 2, 3, 34]),
    ("ND", (17, 1), "FRACTAL_NZ", {}, (1, 2, 16, 16), list(range(0, 272, 16))),
    (
        "ND",
        (17, 2),
        "FRACTAL_ZZ",
        {"c0": 1},
        (2, 2, 16, 1),
        [m + k for m in (*range(16), 32) for k in (0, 16)],
    ),
    ("ND", (3, 2), "FRACTAL_Z", {"c0": 2}, (2, 1, 16, 2), [0, 2, 1, 3, 32, 34]),
]


@pytest.mark.parametrize(("src", "shape", "dst", "options", "stored", "offsets"), PACKED)
def test_packed_tensors(src, shape, dst, options, stored, offsets, device, backend):
    x = torch.arange(1, len(offsets) + 1, dtype=torch.int16).view(shape)
    packed = torch.zeros(stored, dtype=torch.int16)
    packed.view(-1)[offsets] = x.flatten()
    assert lo.transdata(x.to(device), src, dst, **options).tolist() == packed.tolist()
    assert lo.transdata(packed.to(device), dst, src, shape=shape, **options).tolist() == x.tolist()
