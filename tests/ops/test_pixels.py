import io
import mmap
import pickle
import random
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from support import pixels as oracle
from support.tensors import assert_fresh, assert_same_bits, make, random_bits

import torch_layoutops as lo


def frames(*shape, seed=0):
    return random_bits(torch.Size(shape).numel(), torch.uint8, seed).view(shape)


def test_a_known_pixel(device, backend):
    pixel = torch.tensor([[[255, 0, 51]]], dtype=torch.uint8).to(device)
    out = lo.from_pixels(pixel, "RGB", "NC1HWC0", dtype=torch.half, mean=127.5, scale=1 / 127.5)
    assert_same_bits(out, torch.tensor([1, -1, -0.6, *[0] * 13]).half().view(1, 1, 1, 1, 16))


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(2))
def test_random_calls(seed, device, each_backend):
    rng = random.Random(seed)
    for _ in range(100):
        shape, storage, options = oracle.drawn_call(rng)
        x, host = make(shape, torch.uint8, storage, device)
        expected = oracle.from_pixels(host, **options)
        for _ in each_backend():
            assert_fresh(out := lo.from_pixels(x, **options), x)
            assert_same_bits(out, expected)


@pytest.mark.parametrize(("pixels", "shape"), [("BGRX", (3, 130, 330, 4)), ("NV21", (3, 195, 330))])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_frames_that_threads_share(pixels, shape, dtype, backend):
    x, options = frames(*shape), {"dtype": dtype, "pad": (-3, 5, 1, 2), "value": 7, "scale": 0.1}
    for dst in ("NCHW", "NHWC"):
        expected = oracle.from_pixels(x, pixels, dst, **options)
        assert_same_bits(lo.from_pixels(x, pixels, dst, **options), expected)


@pytest.mark.parametrize(
    ("shape", "pad"), [((0, 4, 6, 3), ()), ((2, 0, 6, 3), (0, 0, 1, 1)), ((2, 4, 6, 3), (2, -6))]
)
@pytest.mark.parametrize(("dst", "c0"), [("NHWC", None), ("NC1HWC0", 2)])
def test_results_that_read_no_pixel(shape, pad, dst, c0):
    x, options = frames(*shape), {"pad": pad, "value": 3, "c0": c0, "dtype": torch.half}
    assert_same_bits(
        lo.from_pixels(x, "RGB", dst, **options), oracle.from_pixels(x, "RGB", dst, **options)
    )


@pytest.mark.filterwarnings("error")
def test_read_only_buffers_are_read_in_place(tmp_path, monkeypatch):
    x = frames(6, 40)
    (path := tmp_path / "frame").write_bytes(x.numpy().tobytes())
    with path.open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    pitched = np.frombuffer(memory, np.uint8).reshape(6, 40)[:, :36].reshape(6, 12, 3)
    seen, from_numpy = [], torch.from_numpy
    expected = oracle.from_pixels(torch.tensor(pitched), "RGB")
    monkeypatch.setattr(torch, "from_numpy", lambda a: seen.append(a) or from_numpy(a))
    for images, pixels in [(pitched, "RGB"), (pitched[..., ::-1], "BGR"), (pitched.data, "RGB")]:
        assert torch.equal(lo.from_pixels(images, pixels), expected)
        assert np.shares_memory(seen[-1], pitched)
    assert torch.equal(lo.from_pixels(pitched[::-1, ::-1], "RGB"), expected.flip(2, 3))


def test_arguments_as_people_write_them():
    x, mean = frames(4, 6, 3), [10.0, 20.5, 30.0]
    expected = lo.from_pixels(x, "BGR", "NC1HWC0", mean=tuple(mean), scale=2.0, pad=(1, 1), c0=4)
    forms = mean, np.array(mean), np.float32(mean).reshape(3, 1, 1), torch.tensor(mean), iter(mean)
    for form, scale in zip(forms, [2, np.int8(2), [2], torch.tensor(2), np.array(2)], strict=True):
        options = {"pad": np.array([1, 1]), "mode": "Zeros", "c0": np.int64(4), "order": "rgb"}
        assert torch.equal(
            lo.from_pixels(x, "bgr", "nc1hwc0", mean=form, scale=scale, **options), expected
        )


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((4, 6, 3), {"pixels": "RGBA"}, "with an X for an alpha"),
        ((4, 6, 3), {"pixels": "RGXX"}, "expected pixels to be"),
        ((4, 6, 4), {}, r"shape \(\[N,\] H, W, 3\)"),
        ((6, 3), {}, "shape"),
        ((2, 4, 6, 3), {"pixels": "GRAY"}, "shape"),
        ((9, 6, 3), {"pixels": "GRAY"}, "holds colour channels"),
        ((9, 6, 4), {"pixels": "gray"}, "holds colour channels"),
        ((6, 96, 4), {"pixels": "NV12"}, "holds colour channels"),
        ((6, 5), {"pixels": "NV12"}, "must be even"),
        ((7, 4), {"pixels": "NV21"}, "must be even"),
        ((4, 6, 3), {"mean": (1, 2)}, "one for each of 3 channels, but got 2"),
        ((4, 6), {"pixels": "GRAY", "scale": (1, 2, 3)}, "each of 1 channels, but got 3"),
        ((4, 6, 3), {"scale": 1e39}, "finite in float32"),
        ((4, 6, 3), {"mean": float("nan")}, "finite in float32"),
        ((4, 6, 3), {"mean": torch.ones(3, requires_grad=True)}, "no gradient"),
        ((4, 6, 3), {"dtype": torch.uint8}, "expected dtype to be"),
        ((4, 6, 3), {"order": "RG"}, "expected order to be"),
        ((4, 6, 3), {"matrix": "bt2100"}, "expected matrix to be"),
        ((4, 6, 3), {"dst": "FRACTAL_Z"}, "expected dst to be"),
        ((1, 4, 6, 3), {"dst": "CHW"}, "one image for CHW"),
        ((4, 6, 3), {"c0": 4}, "no c0 for NCHW"),
        ((4, 6, 3), {"dst": "NC1HWC0", "c0": 0}, "at least 1"),
        ((4, 6, 3), {"dst": "NC1HWC0", "c0": 2**62}, "fit in int64"),
        ((4, 6, 3), {"pad": (1,) * 6}, "for W, then H"),
        ((4, 6, 3), {"pad": (1, 1), "mode": ["reflect"] * 2}, "each of 1 padded dims"),
        ((4, 6, 3), {"pad": (1, 1), "mode": "reflect", "value": 1}, "no constant dim"),
        ((4, 6, 3), {"pad": (-7, 0)}, "crop at most"),
    ],
)
def test_errors(shape, options, message):
    with pytest.raises(RuntimeError, match=f"from_pixels: .*{message}"):
        lo.from_pixels(frames(*shape), **{"pixels": "RGB"} | options)


def test_narrow_gray_images_say_so_with_a_channel_dim():
    assert lo.from_pixels(frames(9, 6, 3, 1), "GRAY").shape == (9, 1, 6, 3)
    assert lo.from_pixels(frames(6, 3), "GRAY").shape == (1, 1, 6, 3)
    with pytest.raises(torch.jit.Error, match="holds colour channels"):
        torch.jit.script(lo.nn.FromPixels("gray"))(frames(9, 6, 3))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "I;16", "RGB", "RGBA", "CMYK", "YCbCr"])
def test_a_pil_image_is_read_only_as_what_it_says_it_is(mode):
    image = Image.fromarray(frames(6, 8, 3).numpy()).convert(mode)
    own = {"L": "GRAY", "RGB": "RGB", "RGBA": "RGBX"}.get(mode)
    for pixels in {"GRAY", "RGB", "BGR", "RGBX", "NV12"} - {own}:
        with pytest.raises(RuntimeError, match=f"its mode is '{mode}'"):
            lo.from_pixels(image, pixels)
    if own:
        expected = oracle.from_pixels(torch.tensor(np.array(image)), own)
        read = partial(lo.from_pixels, pixels=own.lower())
        assert torch.equal(read(image), expected)
        assert torch.equal(torch.compile(lambda x: read(x) * 1, backend="eager")(image), expected)


def test_wrong_types():
    for images in (torch.ones(2, 2, 3), np.ones((2, 2, 3), np.int8)):
        with pytest.raises(RuntimeError, match="expected images to be uint8"):
            lo.from_pixels(images, "RGB")
    x = frames(2, 2, 3)
    for images, options in [([[[1, 2, 3]]], {}), (x, {"mean": "1"}), (x, {"mean": {9, 2, 3}})]:
        with pytest.raises(TypeError, match="from_pixels: expected"):
            lo.from_pixels(images, "RGB", **options)


def models():
    yuv = {"mean": (1, 2, 3), "scale": 0.3, "pad": (1, -2, 2, 0), "mode": ["reflect", "zeros"]}
    return [
        (
            lo.nn.FromPixels("nv12", "NC1HWC0", dtype=torch.half, value=5, **yuv),
            lambda n, h, w: (n, 3 * h, 2 * w),
        ),
        (
            lo.nn.FromPixels("I420", size=(8, 6), pad=(1, 0), value=(1, 2, 3)),
            lambda n, h, w: (n, 3 * h, 2 * w),
        ),
        (lo.nn.FromPixels("BGRX"), lambda n, h, w: (n, h, w, 4)),
    ]


def saved_and_loaded(scripted):
    torch.jit.save(scripted, file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


def exported(model, x):
    dims = dict.fromkeys(range(3), torch.export.Dim.AUTO)
    return torch.export.export(model, (x,), dynamic_shapes=(dims,))


def as_onnx(model, x):
    runtime = pytest.importorskip("onnxruntime")
    proto = torch.onnx.export(exported(model, x), dynamo=True).model_proto
    session = runtime.InferenceSession(proto.SerializeToString())
    return lambda x: torch.from_numpy(session.run(None, {"input": x.numpy()})[0])


TOOLS = {
    "pickle": lambda model, x: pickle.loads(pickle.dumps(model)),
    "script": lambda model, x: saved_and_loaded(torch.jit.script(model)),
    "trace": lambda model, x: saved_and_loaded(torch.jit.trace(model, x)),
    "fx": lambda model, x: torch.fx.symbolic_trace(model),
    "compile": lambda model, x: torch.compile(model, fullgraph=True, dynamic=True),
    "export": lambda model, x: exported(model, x).module(),
    "decompose": lambda model, x: (
        exported(model, x).run_decompositions(lo.decompositions()).module()
    ),
    "onnx": as_onnx,
    "vmap": lambda model, x: lambda x: torch.vmap(model)(torch.stack([~x, x]))[1],
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("tool", TOOLS)
def test_the_module_under_torchs_tools_at_any_size(tool):
    # The ONNX exporter is slow, and the third model makes no kind of call that the others lack.
    for model, shape in models()[: 2 if tool == "onnx" else None]:
        torch.compiler.reset()
        x = frames(*shape(2, 7, 5))
        changed = TOOLS[tool](model, x)
        # The ATen form of a resize adds in another order.
        same = partial(torch.testing.assert_close, atol=0.01, rtol=0)
        same = same if model.size else assert_same_bits
        same(changed(x), model(x))
        with torch.compiler.set_stance("fail_on_recompile"):
            same(changed(x := frames(*shape(3, 9, 11))), model(x))


def test_a_width_that_depends_on_data_exports():
    class Crop(torch.nn.Module):
        def forward(self, x, width):
            torch._check((n := width.item()) >= 2)
            torch._check(n <= x.shape[1])
            return lo.from_pixels(x.narrow(1, 0, n), "NV12")

    program = torch.export.export(Crop(), (x := frames(6, 10), torch.tensor(6))).module()
    assert_same_bits(program(x, torch.tensor(4)), oracle.from_pixels(x[:, :4], "NV12"))


@pytest.mark.parametrize(
    ("shape", "pixels", "dst"),
    [((4, 1), "GRAY", "HWC"), ((2, 4, 6), "GRAY", "HWCN"), ((6, 4), "NV21", "NC1HWC0")],
)
def test_vmap_equals_a_loop(shape, pixels, dst):
    x, model = frames(3, *shape), lo.nn.FromPixels(pixels, dst)
    assert torch.equal(torch.vmap(model)(x), torch.stack([model(each) for each in x]))


def test_opcheck():
    args = "NV12", "NHWC", torch.half, [1.0], [2.0], "BGR", "jpeg", [1, 1], ["constant"], 3.0, None
    found = torch.library.opcheck(torch.ops.layoutops.from_pixels, (frames(2, 6, 8), *args))
    assert set(found.values()) == {"SUCCESS"}
