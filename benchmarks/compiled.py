"""Times whole blocks under torch.compile: stock's ops against ours, direct, converted and patched.

python benchmarks/compiled.py [--rows REGEX] [--shapes static dynamic] [--warm]
"""

import argparse
import copy
import re
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from statistics import geometric_mean
from threading import Thread
from types import FunctionType
from typing import Any

import torch
from blocks import BLOCKS, Block
from timing import interleaved, peak_bytes
from torch import Tensor, nn
from torch._inductor.utils import fresh_inductor_cache

import torch_layoutops as lo

Step = Callable[[], tuple[Tensor, ...]]
OURS = "direct", "converted", "patched"


class _Reflect(nn.ReflectionPad2d):
    def forward(self, x: Tensor) -> Tensor:
        return lo.pad(x, self.padding, "reflect")


def direct(module: Any) -> nn.Module:
    """The same model, as if it had been written with `lo.nn`."""
    if isinstance(module, nn.Unfold | nn.Fold):
        size = [module.output_size] if isinstance(module, nn.Fold) else []
        window = module.kernel_size, module.dilation, module.padding, module.stride
        return getattr(lo.nn, type(module).__name__)(*size, *window)
    if isinstance(module, nn.CircularPad2d | nn.ReflectionPad2d):
        return (lo.nn.CircularPad2d if "Circ" in repr(module) else _Reflect)(module.padding)
    if isinstance(module, nn.Conv2d) and module.padding_mode != "zeros":
        module.__class__ = lo.nn.Conv2d
    for name, child in module.named_children():
        setattr(module, name, direct(child))
    return module


def _call(model: nn.Module, *inputs: Tensor) -> Tensor:
    return model(*inputs)


def stepper(
    model: Callable[..., Tensor], weights: list[Tensor], inputs: list[Tensor], trains: bool
) -> Step:
    leaves, grads = [*inputs, *weights], []

    def step() -> tuple[Tensor, ...]:
        with torch.set_grad_enabled(trains):
            out = model(*inputs)
        if not trains:
            return (out,)
        if not grads:
            grads.append(out.detach().contiguous().cos())
        return out, *torch.autograd.grad(out, leaves, grads)

    return step


def patched(step: Step) -> tuple[Tensor, ...]:
    with lo.patch():
        return step()


def keep_patches_cheap() -> None:
    lo.patch().undo()  # the first one drops what was compiled
    # With another thread about, a patch leaves its kernels in place, and costs only a switch.
    Thread(target=time.sleep, args=(1e6,), daemon=True).start()


def measure(block: Block, dynamic: bool, cold: bool) -> dict[str, tuple[float, float, float]]:
    """Each way's time, peak memory and compile time, over stock's."""
    torch.compiler.reset()
    torch.manual_seed(0)
    stock = block.make()
    inputs = [torch.randn(shape, requires_grad=block.trains) for shape in block.shapes]
    expected = stepper(stock, [*stock.parameters()], inputs, block.trains)()
    ways = {"stock": lambda m: m, "direct": direct, "converted": lo.convert, "patched": lambda m: m}
    steps, compiling = {}, {}
    for way, change in ways.items():
        model = change(copy.deepcopy(stock))
        # Code of its own, or each call would first fail the guards of the other ways.
        call = FunctionType(_call.__code__.replace(co_name=way), globals())
        compiled = partial(torch.compile(call, dynamic=dynamic, fullgraph=True), model)
        step = stepper(compiled, [*model.parameters()], inputs, block.trains)
        steps[way] = partial(patched, step) if way == "patched" else step
        with fresh_inductor_cache() if cold else nullcontext():
            start = time.perf_counter()
            results = steps[way]()
            compiling[way] = time.perf_counter() - start
        for got, wanted in zip(results, expected, strict=True):
            torch.testing.assert_close(
                got, wanted, rtol=1e-3, atol=1e-3 * wanted.abs().max().item() + 1e-2
            )
    seconds, peaks = interleaved(steps, 15), {way: peak_bytes(step) for way, step in steps.items()}
    return {way: tuple(by[way] / by["stock"] for by in (seconds, peaks, compiling)) for way in OURS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="", help="only the blocks whose name matches this regex")
    parser.add_argument("--shapes", nargs="+", default=["static", "dynamic"])
    parser.add_argument("--warm", action="store_true", help="use Inductor's caches")
    options = parser.parse_args()
    keep_patches_cheap()
    torch.compile(lambda x: x.sin().sum())(torch.ones(99, requires_grad=True)).backward()  # imports
    print(f"Over stock's, compiled too: {' / '.join(OURS)}.\n")
    print("| block | shapes | time | peak memory | compiling |\n|---|---|--:|--:|--:|")
    results = []
    for name in filter(re.compile(options.rows).search, BLOCKS):
        for shapes in options.shapes:
            found = measure(BLOCKS[name], shapes == "dynamic", not options.warm)
            columns = zip(*found.values(), strict=True)
            cells = [" / ".join(f"{ratio:.2f}" for ratio in column) for column in columns]
            print(f"| {name} | {shapes} | {' | '.join(cells)} |", flush=True)
            results += found.values()
    print()
    for title, ratios in zip(
        ("time", "memory", "compiling"), zip(*results, strict=True), strict=True
    ):
        print(f"- {title}: geometric mean {geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
