"""One list of small calls, covering every registered op, for the tests of torch's transforms."""

from typing import NamedTuple

import pytest
import torch

import torch_layoutops as lo

from . import oracles


class Sample(NamedTuple):
    name: str
    shape: tuple[int, ...]
    args: tuple
    public: bool = False  # call lo.<name>, which may skip the dispatcher

    @property
    def op(self):
        return getattr(lo if self.public else torch.ops.layoutops, self.name)

    def __call__(self, x):
        return self.op(x, *self.args)

    def input(self, *leading, dtype=torch.float64, device="cpu"):
        generator = torch.Generator().manual_seed(len(leading))
        return torch.randn(*leading, *self.shape, dtype=dtype, generator=generator).to(device)


def _scene(name, scene, shape=(2, 2, 3, 2)):
    stored = oracles.scene_input_shape(scene, shape, name.endswith("backward"))
    return Sample(name, stored, (scene, list(shape)))


SAMPLES = [
    Sample("col2im", (2, 8, 6), ([3, 4], [2, 2], [1, 1], [0, 0], [1, 1])),
    Sample("col2im", (3, 6), ([6], [3], [2], [1, 3], [2], "mean", "nlc")),
    Sample("col2im", (1, 4, 8), ([2, 3, 2], [2, 2, 1], [1, 1, 1], [1, 0, 0], [2, 1, 1], "mean")),
    Sample("im2col", (2, 2, 3, 4), ([2, 3], [1, 1], [0, 1], [1, 2])),
    Sample("im2col", (2, 6), ([3], [2], [1, 3], [2], "mean", "nlc")),
    Sample("im2col", (1, 2, 3, 2), ([2, 2, 1], [1, 1, 1], [1, 0, 0], [2, 1, 1], "sum", "nlc")),
    Sample("circular_pad", (2, 3, 4), ([1, 2, 1, 1],)),
    Sample("circular_pad", (4,), ([7, -1],)),
    Sample("circular_pad", (3, 4), ([1, 2, -1, 2], [False, True], 5.0)),
    Sample("circular_pad", (2, 2, 2, 3), ([1, 1], None, None, torch.channels_last)),
    Sample("circular_pad_backward", (2, 5, 7), ([1, 2, 1, 1],)),
    Sample("circular_pad_backward", (4, 9), ([7, -1, -1, 2], [False, True])),
    Sample("pad", (2, 3, 4), ([1, 2, 1, 1], ["circular", "pole"])),
    Sample("pad", (2, 3, 3), ([5, -1, 2, 1, 1, 0], ["reflect", "replicate", "constant"], 5.0)),
    Sample("pad_backward", (2, 5, 7), ([1, 2, 1, 1], ["symmetric", "replicate"])),
    Sample("transdata", (2, 3, 2, 2), ("NCHW", "HWCN")),
    Sample("transdata", (2, 3), ("ND", "ND")),
    Sample("transdata", (1, 2, 2, 6), ("NHWC", "NC1HWC0", None, 2, 2)),
    Sample("transdata", (1, 2, 2, 1, 2), ("NC1HWC0", "NHWC", [1, 2, 1, 3])),
    Sample("transdata", (1, 2, 2, 1, 2, 2), ("NDC1HWC0", "NCDHW")),
    Sample("transdata", (4, 1, 1, 2), ("NCHW", "FRACTAL_Z", None, 2, 2, "diagonal")),
    Sample("transdata", (2, 1, 16, 2), ("FRACTAL_Z_3D", "DHWCN", [1, 1, 1, 2, 6], 2)),
    Sample("transdata", (2, 2, 1, 1, 2), ("NC1HWC0", "FRACTAL_Z", None, 1, 3)),
    Sample("transdata", (2, 1, 16, 2), ("FRACTAL_Z", "NC1HWC0", [3, 2, 1, 2], 1, 3)),
    Sample("transdata", (2, 3, 3), ("ND", "FRACTAL_NZ", None, 1, 2)),
    Sample("transdata", (2, 1, 16, 2), ("FRACTAL_NZ", "ND", [3, 3])),
    Sample("transdata", (3, 2), ("ND", "FRACTAL_Z", None, 1, 2)),
    Sample("transdata", (1, 2, 16, 1), ("FRACTAL_ZZ", "ND", [3, 2])),
    _scene("confusion_transpose", "NZ2ND_0213"),
    _scene("confusion_transpose", "NZ2NZ_0213", (1, 2, 1, 3)),
    _scene("confusion_transpose", "NZ2NZ_012_WITH_N", (1, 2, 3, 2)),
    Sample("confusion_transpose", (2, 3, 4), ("ND2ND_210",)),
    _scene("confusion_transpose_backward", "NZ2ND_012_WITHOUT_N"),
    Sample("confusion_transpose_backward", (3, 4), ("ND2ND_021",)),
    Sample("permute", (2, 3, 4), ([1, 2, 0],)),
]
FIRST_SAMPLES = list({sample.name: sample for sample in reversed(SAMPLES)}.values())[::-1]
_PUBLIC = [sample._replace(public=True) for sample in FIRST_SAMPLES if hasattr(lo, sample.name)]


def _each(samples):
    ids = [f"lo.{s.name}" if s.public else f"{s.name}{SAMPLES.index(s)}" for s in samples]
    return pytest.mark.parametrize("sample", samples, ids=ids)


every_sample = _each(SAMPLES)
every_op = _each(FIRST_SAMPLES + _PUBLIC)
every_call = _each(SAMPLES + _PUBLIC)
