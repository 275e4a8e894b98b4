"""Times aggregate, correlate and splat in whole blocks, beside the F.unfold forms of those.

python benchmarks/products.py [--rows REGEX] [--dtypes float32 bfloat16] [--rivals eager compiled]
                              [--device cuda]
"""

import argparse
import re
from collections import defaultdict
from functools import partial
from itertools import product
from statistics import geometric_mean
from types import FunctionType

import torch
from compiled import keep_patches_cheap, patched, stepper
from timing import interleaved, peak_bytes
from torch import Tensor
from window_blocks import BLOCKS, Block, Function

RIVALS = "eager", "compiled", "patched"  # the last is the F.unfold form, compiled under patch()


def _call(function: Function, *inputs: Tensor) -> Tensor:
    return function(*inputs)


def compiled_apart(function: Function, name: str) -> Function:
    """With code of its own, or each call would first fail the guards of the others."""
    call = FunctionType(_call.__code__.replace(co_name=name), globals())
    return partial(torch.compile(call, dynamic=False, fullgraph=True), function)


def measure(
    block: Block, dtype: torch.dtype, trains: bool, rivals: list[str], device: str
) -> dict[str, float]:
    torch.compiler.reset()
    inputs = [x.to(device).requires_grad_(trains) for x in block.inputs(dtype)]
    steps = {"ours": stepper(block.ours, [], inputs, trains)}
    for name in rivals:
        step = stepper(
            block.stock if name == "eager" else compiled_apart(block.stock, name),
            [],
            inputs,
            trains,
        )
        steps[name] = partial(patched, step) if name == "patched" else step
    exact = [x.detach().double().requires_grad_(trains) for x in inputs]
    results = steps["ours"]()
    for got, wanted in zip(results[:1], stepper(block.stock, [], exact, False)(), strict=True):
        tolerance = 8 * torch.finfo(dtype).eps * wanted.abs().max().item()
        torch.testing.assert_close(got.double(), wanted, rtol=0, atol=tolerance)

    given_bytes = sum(x.nbytes for x in (*inputs, *results[:trains]))  # with the result's gradient
    own_bytes = given_bytes + sum(x.nbytes for x in results)
    shapes = (own_bytes // 8,), (1, 256, 32, 32), (256, 256, 3, 3)
    cells, image, weight = (torch.ones(shape, device=device) for shape in shapes)
    if device == "cpu":
        image, weight = image.to_mkldnn(), weight.to_mkldnn()
    seconds = interleaved(
        steps | {"floor": cells.neg, "conv": lambda: torch.conv2d(image, weight, None, 1, 1)},
        9,
        device,
    )
    peak_seconds = (
        seconds["conv"] / (32 * 32 * weight.numel()) * block.multiply_adds * (1 + 2 * trains)
    )
    return {
        "ours, ms": seconds["ours"] * 1e3,
        **{f"{name} / ours": seconds[name] / seconds["ours"] for name in rivals},
        "of the peak": peak_seconds / seconds["ours"],
        "ours / floor": seconds["ours"] / seconds["floor"],
        "memory": (given_bytes + peak_bytes(steps["ours"])) / own_bytes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="", help="only the blocks whose name matches this regex")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--rivals", nargs="*", default=RIVALS, choices=RIVALS)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    keep_patches_cheap()
    columns = defaultdict(list)
    for name, dtype in product(filter(re.compile(options.rows).search, BLOCKS), options.dtypes):
        both = [
            measure(BLOCKS[name], getattr(torch, dtype), trains, options.rivals, options.device)
            for trains in (False, True)
        ]
        if not columns:
            print("Forward / training.\n\n| block | dtype |", " | ".join(both[0]), "|")
            print("|---|---|" + "--:|" * len(both[0]))
        for title in both[0]:
            columns[title] += [each[title] for each in both]
        cells = [
            " / ".join(f"{figure:.2f}" for figure in figures[-2:]) for figures in columns.values()
        ]
        print(f"| {name} | {dtype} | {' | '.join(cells)} |", flush=True)
    print()
    for title, figures in columns.items():
        mean, least, most = geometric_mean(figures), min(figures), max(figures)
        print(f"- {title}: geometric mean {mean:.2f}, from {least:.2f} to {most:.2f}")


if __name__ == "__main__":
    main()
