"""Inputs whose memory is not what it seems, and the memory that the ops themselves keep."""

import gc
import mmap
import sys
from functools import lru_cache
from itertools import count, islice

import pytest
import torch
from support.process import status_bytes
from support.samples import every_op, every_sample
from support.tensors import assert_same_bits, guarded

import torch_layoutops as lo
from torch_layoutops._ops import launches


@every_op
@pytest.mark.parametrize("missing_bytes", [1, None], ids=["shrunk", "freed"])
def test_a_storage_that_is_too_small_is_refused(sample, missing_bytes, backend):
    x = sample.input(2)[1]
    sample(x)  # a cached plan must not skip the check
    storage = x.untyped_storage()
    storage.resize_(storage.nbytes() - missing_bytes if missing_bytes else 0)
    with pytest.raises(RuntimeError, match=f"{sample.name}: .*freed or shrunk"):
        sample(x)


@every_sample
def test_inputs_that_touch_an_inaccessible_page(sample, backend):
    for dtype in (torch.float64, torch.float32, torch.bfloat16):
        x = sample.input(dtype=dtype)
        for side in ("before", "after"):
            assert_same_bits(sample(guarded(x.flatten(), side).view(x.shape)), sample(x))


@every_op
def test_inputs_at_an_odd_address(sample, backend):
    x = sample.input(dtype=torch.float32)
    memory = bytearray(b"\0" + x.numpy().tobytes())
    odd = torch.frombuffer(memory, dtype=x.dtype, offset=1).view(x.shape)
    assert odd.data_ptr() % 2
    assert_same_bits(sample(odd), sample(x))


@every_op
def test_the_stride_of_a_dim_of_size_one_is_never_used(sample, backend):
    if sample.name.startswith("confusion") or sample.name == "transdata":
        sample = sample._replace(name="transdata", shape=(1, 3, 1, 2), args=("NCHW", "FRACTAL_Z"))
    x = sample.input(dtype=torch.float32)[:1]
    strides = [2**62 if size == 1 else step for size, step in zip(x.shape, x.stride(), strict=True)]
    assert_same_bits(sample(x.as_strided(x.shape, strides)), sample(x))


@every_sample
def test_strides_beyond_32_bits(sample, backend):
    """A few cells, spread over address space that is never touched."""
    x = sample.input(dtype=torch.bfloat16)
    far_elems = 2**32 + 64
    for dim in (d for d in range(x.dim()) if 1 < x.shape[d] <= 4):
        size_bytes = (x.shape[dim] - 1) * far_elems * 2 + x.numel() * 2
        memory = mmap.mmap(-1, size_bytes, mmap.MAP_SHARED | getattr(mmap, "MAP_NORESERVE", 0x4000))
        strides = [far_elems if d == dim else step for d, step in enumerate(x.stride())]
        spread = torch.frombuffer(memory, dtype=x.dtype).as_strided(x.shape, strides)
        assert_same_bits(sample(spread.copy_(x)), sample(x))


def test_every_cache_that_a_call_fills_is_bounded(monkeypatch):
    launches.CACHE.clear()
    monkeypatch.setattr(launches, "MOST_ENTRIES", 20)
    list(islice(calls_on_changing_shapes(1), 6))
    caches = [item for item in gc.get_objects() if type(item) is type(lru_cache(print))]
    ours = [cache for cache in caches if str(cache.__module__).startswith(f"{lo.__name__}._")]
    unbounded = [cache for cache in ours if cache.cache_info().maxsize is None]
    sizes = [cache.cache_info().currsize for cache in unbounded]
    list(islice(calls_on_changing_shapes(1, first_turn=777), 60))
    assert [cache.cache_info().currsize for cache in unbounded] == sizes
    assert len(launches.CACHE) == 20


def calls_on_changing_shapes(repeats, first_turn=0):
    """Every op in turn, on a shape that comes back only after the caches have dropped it."""
    cells = torch.zeros(2**14)
    for turn in count(first_turn):
        height, width = 2 + turn % 47, 2 + turn % 53
        x = cells[: height * width].view(1, 1, height, width)
        leaf = x.detach().requires_grad_()
        for _ in range(repeats):
            yield lo.fold((columns := lo.unfold(x, 2)), (height, width), 2)
            yield columns
            yield (padded := lo.circular_pad(leaf, (1, 1)))
            yield torch.autograd.grad(padded, leaf, padded)
            yield lo.transdata(x, "NCHW", "NC1HWC0")
            yield lo.confusion_transpose(x[0], "ND2ND_210")


@pytest.mark.parametrize(
    ("warm_up", "calls", "repeats"),
    [(600, 18_000, 1_000), pytest.param(120_000, 1_000_000, 16, marks=pytest.mark.slow)],
)
def test_memory_stays_flat(warm_up, calls, repeats):
    stream = calls_on_changing_shapes(repeats)

    def usage_after(calls):
        for _ in islice(stream, calls):
            pass
        gc.collect()
        return sys.getallocatedblocks(), status_bytes("VmRSS")

    blocks, resident_bytes = usage_after(warm_up)  # the long one fills the caches
    later_blocks, later_resident_bytes = usage_after(calls)
    assert later_blocks - blocks < 2_500
    assert later_resident_bytes - resident_bytes < 16 * 2**20
