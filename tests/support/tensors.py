"""Random tensors with awkward strides at awkward addresses, and comparison bit for bit."""

import ctypes
import mmap
from typing import NamedTuple

import numpy as np
import torch

HALVES = [torch.float16, torch.bfloat16]
FLOAT8S = [torch.float8_e4m3fn, torch.float8_e5m2]
COMPLEXES = [torch.complex64, torch.complex128, torch.complex32]
INEXACT = [torch.float32, *HALVES, torch.float64, *COMPLEXES, *FLOAT8S]
SIGNED = [torch.int8, torch.int16, torch.int32, torch.int64]
UNSIGNED = [torch.uint8, torch.uint16, torch.uint32, torch.uint64]
DTYPES = [*INEXACT, *SIGNED, *UNSIGNED, torch.bool]
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}

_SPECIAL_VALUES = [0.0, -0.0, -0.0, -0.0, np.inf, -np.inf, np.nan, 6e4, -6e4, 3e38, 1e-7]
_FLOAT32_SUBNORMAL = 1e-40
_PROT_NONE = 0


class Storage(NamedTuple):
    """How to lay a tensor out in memory, and what to put in it."""

    strides: tuple[int, ...]
    offset: int = 0
    guard: str | None = None  # "before" or "after": an inaccessible page touches that end
    seed: int = 0


def random_bits(count, dtype, seed=0):
    """Every bit pattern, signalling NaNs included: for the ops that only move cells."""
    high = 2 if dtype == torch.bool else 256
    data = np.random.default_rng(seed).integers(high, size=count * dtype.itemsize, dtype=np.uint8)
    return torch.from_numpy(data).view(dtype) if count else torch.empty(0, dtype=dtype)


def random_terms(count, dtype, seed=0, subnormals=True):
    """Values whose sum depends on the order of addition; odd seeds mix in special ones."""
    rng = np.random.default_rng(seed)
    if dtype == torch.bool:
        return torch.from_numpy(rng.random(count) < 0.2)
    if dtype not in INEXACT or count == 0:
        return random_bits(count, dtype, seed)
    reals = count * (2 if dtype.is_complex else 1)
    values = rng.standard_normal(reals) * 2.0 ** rng.integers(-4, 5, reals)
    if seed % 2:
        special = rng.random(reals) < 0.05
        choices = _SPECIAL_VALUES + [_FLOAT32_SUBNORMAL] * subnormals
        values[special] = rng.choice(choices, special.sum())
    return torch.from_numpy(values).to(dtype.to_real()).view(dtype)


def guarded(flat, side):
    """A copy of a 1-D tensor, placed so that reading one byte past that side of it faults."""
    size_bytes, page = flat.numel() * flat.itemsize, mmap.PAGESIZE
    inner_bytes = -(-size_bytes // page) * page
    memory = mmap.mmap(-1, inner_bytes + 2 * page)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for start in (address, address + page + inner_bytes):
        failed = ctypes.CDLL(None).mprotect(
            ctypes.c_void_p(start), ctypes.c_size_t(page), _PROT_NONE
        )
        assert not failed
    offset = page + (inner_bytes - size_bytes if side == "after" else 0)
    copy = torch.frombuffer(memory, dtype=torch.uint8, count=size_bytes, offset=offset)
    return copy.copy_(flat.view(torch.uint8)).view(flat.dtype)


def make(shape, dtype, storage, device, terms=False):
    """The same strided tensor twice: on the device, and on the CPU for the oracle."""
    reach = sum((size - 1) * stride for size, stride in zip(shape, storage.strides, strict=True))
    count = storage.offset + (0 if 0 in shape else reach + 1)
    if terms:
        flat = random_terms(count, dtype, storage.seed, subnormals=device.type == "cpu")
    else:
        flat = random_bits(count, dtype, storage.seed)
    if device.type == "cpu" and storage.guard and count:
        placed = guarded(flat, storage.guard)
    else:
        placed = flat.to(device, copy=True)
    return tuple(t.as_strided(shape, storage.strides, storage.offset) for t in (placed, flat))


def to_cells(x):
    """A CPU tensor as a numpy array of opaque cells, which numpy moves without reading."""
    flat = torch.empty(x.numel() * x.itemsize, dtype=torch.uint8)
    if x.numel():
        flat.view(x.dtype).view(x.shape).copy_(x.detach())
    return flat.numpy().view(f"V{x.itemsize}").reshape(x.shape)


def from_cells(cells, dtype):
    if cells.size == 0:
        return torch.empty(cells.shape, dtype=dtype)
    data = np.frombuffer(cells.tobytes(), np.uint8).copy()
    return torch.from_numpy(data).view(dtype).view(cells.shape)


def to_numbers(x):
    """A CPU tensor as a numpy array of the type it adds in. Complex gains a leading dim of 2."""
    if x.is_complex():
        return np.stack([to_numbers(x.real), to_numbers(x.imag)])
    return (x.float() if x.is_floating_point() and x.itemsize < 4 else x).numpy()


def from_numbers(numbers, dtype):
    if dtype.is_complex:
        parts = from_numbers(np.moveaxis(numbers, 0, -1), dtype.to_real())
        return from_cells(to_cells(parts).view(f"V{dtype.itemsize}")[..., 0], dtype)
    return torch.from_numpy(numbers.copy()).to(dtype)


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    _assert_no_difference(to_cells(actual.cpu()) != to_cells(expected))


def assert_same_sums(actual, expected):
    """Bit for bit but for NaN payloads. On a GPU, some sums take ATen's atomics."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype not in INEXACT:
        return assert_same_bits(actual, expected)
    got, wanted = to_numbers(actual.detach().cpu()), to_numbers(expected.detach())
    if actual.device.type in ("cpu", "npu"):
        same = (got == wanted) & (np.signbit(got) == np.signbit(wanted))
        _assert_no_difference(~same & ~(np.isnan(got) & np.isnan(wanted)))
    else:
        ordinary = np.abs(wanted) < 1e4
        tolerance = max(torch.finfo(actual.dtype).eps, 1e-6)
        np.testing.assert_allclose(got[ordinary], wanted[ordinary], rtol=2 * tolerance, atol=0.1)


def _assert_no_difference(differs):
    wrong = np.count_nonzero(differs)
    assert not wrong, f"{wrong} of {np.size(differs)} cells differ: {np.argwhere(differs)[:4]}"


def assert_fresh(out, source, memory_format=torch.contiguous_format):
    """On the source's device, with the strides of a new tensor, and sharing nothing with it."""
    assert out.device == source.device
    assert not out.is_conj()
    assert not out.is_neg()
    if out.numel():
        new = torch.empty(out.shape, device="meta", memory_format=memory_format)
        assert (out.stride(), out.storage_offset()) == (new.stride(), 0)
        assert out.untyped_storage().data_ptr() != source.untyped_storage().data_ptr()
