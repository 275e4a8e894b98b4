"""A training step of a stack of convs, and the bytes that it saves, beside stock and zero padding.

The stack is three times a conv and a ReLU, in float32. Prints a Markdown table.
"""

from functools import partial
from statistics import geometric_mean

import torch
from timing import interleaved
from torch import Tensor, nn

import torch_layoutops as lo

# The input's shape, the kernel, and whether all is channels_last.
ROWS = [
    ((4, 32, 64, 64), 3, False),
    ((4, 32, 64, 64), 3, True),
    ((4, 32, 64, 64), 5, False),
    ((2, 128, 32, 32), 3, False),
    ((1, 64, 120, 240), 3, False),
    ((8, 128, 1024), 5, False),
    ((1, 16, 32, 32, 32), 3, False),
]
RIVALS = {"zeros": (nn, "zeros"), "stock": (nn, "circular"), "ours": (lo.nn, "circular")}


def step(model: nn.Module, x: Tensor) -> None:
    torch.autograd.grad(model(x).square().mean(), [x, *model.parameters()])


def saved_bytes(model: nn.Module, x: Tensor) -> int:
    storages = {}

    def note(saved: Tensor) -> Tensor:
        storages[saved.untyped_storage().data_ptr()] = saved.untyped_storage()
        return saved

    with torch.autograd.graph.saved_tensors_hooks(note, lambda saved: saved):
        model(x)
    return sum(storage.nbytes() for storage in storages.values())


def main() -> None:
    print("Over the zero-padded stack's.\n")
    print("| input | kernel | time, stock | time, ours | saved, stock | saved, ours |")
    print("|---|--:|--:|--:|--:|--:|")
    ratios = []
    for shape, kernel, channels_last in ROWS:
        layout = torch.channels_last if channels_last else torch.contiguous_format
        x, models = torch.randn(shape).to(memory_format=layout).requires_grad_(), {}
        for name, (space, mode) in RIVALS.items():
            conv = partial(getattr(space, f"Conv{x.dim() - 2}d"), shape[1], shape[1], kernel)
            layers = [(conv(padding=kernel // 2, padding_mode=mode), nn.ReLU()) for _ in range(3)]
            models[name] = nn.Sequential(*sum(layers, ())).to(memory_format=layout)
        seconds = interleaved({name: partial(step, m, x) for name, m in models.items()}, 21)
        saved = {name: saved_bytes(model, x) for name, model in models.items()}
        cells = [f"{by[k] / by['zeros']:.2f}" for by in (seconds, saved) for k in ("stock", "ours")]
        title = "x".join(map(str, shape)) + ", channels_last" * channels_last
        print(f"| {title} | {kernel} | {' | '.join(cells)} |", flush=True)
        ratios.append(seconds["ours"] / seconds["zeros"])
    print(f"\nOurs takes {geometric_mean(ratios):.2f} times as long as zeros (geometric mean).")


if __name__ == "__main__":
    main()
