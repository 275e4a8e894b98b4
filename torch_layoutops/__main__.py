"""`python -m torch_layoutops`: check every op against stock torch on each device, and time both.

Exits with status 1 if any result differs.
"""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from math import inf
from time import perf_counter
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from . import _backends, backend_for, circular_pad, confusion_transpose, fold, transdata, unfold

_Op = Callable[[Tensor], Tensor]
_ROW = "  {:<20} {:<9} {:<9} {:>8} {:>9} {:>9}"
_TURN_SECONDS = 0.01  # longer than a scheduler's time slice


class _Case(NamedTuple):
    name: str
    shape: tuple[int, ...]
    ours: _Op
    stock: _Op


def _stock_nc1hwc0(x: Tensor) -> Tensor:
    blocks = F.pad(x, (0, 0, 0, 0, 0, -x.shape[1] % 8)).unflatten(1, (-1, 8))
    return blocks.permute(0, 1, 3, 4, 2).contiguous()


def _stock_merged_heads(x: Tensor) -> Tensor:
    """FRACTAL_NZ of (B, N, S, P), with S and P multiples of 16, to (B, S, N, P)."""
    return x.permute(0, 3, 4, 1, 2, 5).contiguous().flatten(4, 5).flatten(1, 2)


_CASES = (
    _Case(
        "fold",
        (4, 576, 784),
        lambda x: fold(x, 56, 3, padding=1, stride=2),
        lambda x: F.fold(x, 56, 3, padding=1, stride=2),
    ),
    _Case(
        "unfold",
        (4, 64, 56, 56),
        lambda x: unfold(x, 3, padding=1, stride=2),
        lambda x: F.unfold(x, 3, padding=1, stride=2),
    ),
    _Case(
        "circular_pad",
        (4, 64, 64, 64),
        lambda x: circular_pad(x, (1, 1, 1, 1)),
        lambda x: F.pad(x, (1, 1, 1, 1), "circular"),
    ),
    _Case("transdata", (4, 60, 56, 56), lambda x: transdata(x, "NCHW", "NC1HWC0"), _stock_nc1hwc0),
    _Case(
        "confusion_transpose",
        (4, 12, 4, 16, 16, 16),
        lambda x: confusion_transpose(x, "NZ2ND_0213", (4, 12, 256, 64)),
        _stock_merged_heads,
    ),
)


def _devices() -> Iterator[torch.device]:
    if find_spec("torch_npu"):
        import_module("torch_npu")
    for kind in ("cpu", "npu", "cuda", "xpu", "mps"):
        module = getattr(torch, kind, None)
        if module is not None and module.is_available():
            yield torch.device(kind)


def _passes(op: _Op, x: Tensor, grad: Tensor) -> dict[str, Callable[[], Tensor]]:
    leaf = x.detach().requires_grad_()
    out = op(leaf)

    def backward() -> Tensor:
        # A permute's gradient is only a view, and leaves the copy to whoever reads it.
        return torch.autograd.grad(out, leaf, grad, retain_graph=True)[0].contiguous()

    return {"forward": partial(op, x), "backward": backward}


def _best_seconds(
    rivals: Sequence[Callable[[], Tensor]], device: torch.device, turns: int
) -> list[float]:
    """Rivals take turns, so that a busy spell of the machine cannot fall on one of them alone."""
    synchronize, best = getattr(torch, device.type).synchronize, [inf] * len(rivals)
    for _ in range(turns):
        for i, run in enumerate(rivals):
            synchronize()
            now = perf_counter()
            turn_ends = now + _TURN_SECONDS
            while (start := now) < turn_ends:
                run()
                synchronize()
                now = perf_counter()
                best[i] = min(best[i], now - start)
    return best


def _check(case: _Case, device: torch.device, repeats: int) -> bool:
    """Print a row for each pass, and return whether both equal stock torch on the CPU."""
    # Whole numbers add exactly in any order, so every device must match to the last bit.
    x = torch.randint(-999, 1000, case.shape).float()
    grad = torch.randint_like(case.stock(x), -999, 1000)
    inputs, matched = (x.to(device), grad.to(device)), True
    reference, ours = _passes(case.stock, x, grad), _passes(case.ours, *inputs)
    stock = _passes(case.stock, *inputs) if repeats else {}
    for name, run in ours.items():
        equal, speed = torch.equal(run().cpu(), reference[name]()), ("", "", "")
        if repeats:
            new, old = _best_seconds((run, stock[name]), device, repeats)
            speed = f"{new * 1e3:.3f}", f"{old * 1e3:.3f}", f"{old / new:.1f}x"
        print(_ROW.format(case.name, name, "ok" if equal else "MISMATCH", *speed).rstrip())
        matched &= equal
    return matched


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m torch_layoutops", description=__doc__)
    parser.add_argument(
        "--repeats",
        type=int,
        default=10,
        help="time the best call of this many turns; 0 only checks",
    )
    repeats = parser.parse_args(argv).repeats
    if repeats < 0:
        parser.error("--repeats must be 0 or more")
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    results = []
    for device in _devices():
        backend = backend_for(torch.empty(1, device=device))
        isa = f", instruction set {_backends.cpu.isa()}" if backend == "cpu" else ""
        print(f"\n{device}: back end '{backend}'{isa}")
        speed = ("ours ms", "stock ms", "speed-up") if repeats else ("", "", "")
        print(_ROW.format("op", "pass", "result", *speed).rstrip())
        results += [_check(case, device, repeats) for case in _CASES]
    print("\nAll results equal stock torch's." if all(results) else "\nSome results are WRONG.")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
