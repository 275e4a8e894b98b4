"""Compares one case with stock torch on the CPU, and times it beside stock on its own device."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import inf, nan
from time import perf_counter
from typing import NamedTuple

import torch
from torch import Tensor

from .._api.functions import backend_for
from .._backends.cpu import tuning
from .cases import Case

_TURN_SECONDS = 0.01  # longer than a scheduler's time slice
_Pass = Callable[[], Tensor]


class Result(NamedTuple):
    pass_name: str
    verdict: str  # ok, MISMATCH or ERROR
    detail: str = ""
    seconds: Sequence[float] = ()  # ours, a copy of as many bytes, then stock's if it has the op


def _sample(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Whole numbers add exactly in any order, so every device must match to the last bit."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randint(-127, 128, tuple(shape), generator=generator).to(dtype)
    if dtype.is_floating_point:  # which a chip in its saturating mode would lose
        x.view(-1)[x.numel() // 3], x.view(-1)[x.numel() // 2] = inf, nan
    return x


def _forward(op: Callable[..., Tensor], grad: Tensor, *tensors: Tensor) -> _Pass:
    return partial(op, *tensors)


def _backward(op: Callable[..., Tensor], grad: Tensor, x: Tensor, *others: Tensor) -> _Pass:
    leaf = x.detach().requires_grad_()
    out = op(leaf, *others)
    # A permute's gradient is only a view, and leaves the copy to whoever reads it.
    return lambda: torch.autograd.grad(out, leaf, grad, retain_graph=True)[0].contiguous()


def _best_seconds(rivals: Sequence[_Pass], wait: Callable[[], None], turns: int) -> list[float]:
    """Rivals take turns, so that a busy spell of the machine cannot fall on one of them alone."""
    best = [inf] * len(rivals)
    for _ in range(turns):
        for i, run in enumerate(rivals):
            now = perf_counter()
            turn_ends = now + _TURN_SECONDS
            while (start := now) < turn_ends:
                run()
                wait()
                now = perf_counter()
                best[i] = min(best[i], now - start)
    return best


def _if_it_runs(make: Callable[[], _Pass], wait: Callable[[], None]) -> list[_Pass]:
    """Stock lacks some ops for some dtypes and devices."""
    try:
        (run := make())()
        wait()
    except RuntimeError:
        return []
    return [run]


def _difference(got: Tensor, expected: Tensor) -> str:
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return f"{got.dtype} {tuple(got.shape)} for {expected.dtype} {tuple(expected.shape)}"
    wrong = ((got != expected) & ~(got.isnan() & expected.isnan())).nonzero()
    if len(wrong) == 0:
        return ""
    at = tuple(wrong[0].tolist())
    return f"{len(wrong)} cells, first {got[at].item()} for {expected[at].item()} at {at}"


def compare(case: Case, dtype: torch.dtype, device: torch.device, turns: int) -> Iterator[Result]:
    module = getattr(torch, device.type)
    wait = partial(module.synchronize, device) if device.index else module.synchronize
    x = _sample(case.shape, torch.uint8 if case.takes_bytes else dtype)
    if case.takes_bytes:
        case = case._replace(
            ours=partial(case.ours, dtype=dtype), stock=partial(case.stock, dtype=dtype)
        )
    tensors = [x, *(_sample(shape, dtype) for shape in case.other_shapes)]
    tensors.insert(0, _sample(case.stock(*map(Tensor.float, tensors)).shape, dtype))  # the gradient
    passes: dict[str, Callable[..., _Pass]] = {"forward": _forward}
    if case.has_backward_kernel and dtype.is_floating_point:
        passes["backward"] = _backward
    for name, make in passes.items():
        expected = make(case.stock, *map(Tensor.float, tensors))().to(dtype)  # we round once
        try:
            inputs = [each.to(device) for each in tensors]
            ours = make(case.ours, *inputs)
            got = ours()
            wait()
            difference, seconds = _difference(case.to_host(got), expected), []
            if backend_for(inputs[0]) == "cpu" and not difference:  # and again on its tuned plan
                for _ in range(tuning.EARNING_BYTES // max(x.nbytes, tuning.LEAST_CALL_BYTES) + 2):
                    got = ours()
                difference = _difference(case.to_host(got), expected)
            if turns:
                stock = _if_it_runs(partial(make, case.stock, *inputs), wait)
                half = torch.ones((x.nbytes + got.nbytes) // 8 + 1).to(device)
                seconds = _best_seconds([ours, half.clone, *stock], wait, turns)
        except RuntimeError as error:
            yield Result(name, "ERROR", " ".join(str(error).split()))
        else:
            yield Result(name, "MISMATCH" if difference else "ok", difference, seconds)
