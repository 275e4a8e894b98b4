"""Trains two forms of one model on the same batches. They take their steps in turns, so a busy
machine slows both alike."""

from collections.abc import Callable
from statistics import median
from time import perf_counter

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import trange

BATCH = 8


class Run:
    """One model in training, and the time of each of its steps."""

    def __init__(self, make: Callable[[], nn.Module], device: torch.device) -> None:
        torch.manual_seed(1)
        self.model = make().to(device)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=3e-3)
        self.seconds: list[float] = []

    def loss(self, given: Tensor, wanted: Tensor) -> Tensor:
        return F.mse_loss(self.model(given), wanted)

    def step(self, given: Tensor, wanted: Tensor) -> float:
        start = perf_counter()
        self.optimizer.zero_grad()
        loss = self.loss(given, wanted)
        loss.backward()
        self.optimizer.step()
        value = loss.item()  # waits for the device
        self.seconds.append(perf_counter() - start)
        return value


def train(
    models: dict[str, Callable[[], nn.Module]], given: Tensor, wanted: Tensor, steps: int
) -> None:
    """Stock's form comes first. The first batch is held out, and gives the losses."""
    runs = {name: Run(make, given.device) for name, make in models.items()}
    (stock, ours), held_out = runs.values(), (given[:BATCH], wanted[:BATCH])
    first_loss = {name: run.loss(*held_out).item() for name, run in runs.items()}

    progress = trange(steps, desc="training both", leave=False, disable=None)
    for _ in progress:
        batch = torch.randint(BATCH, len(given), (BATCH,))
        losses = {name: run.step(given[batch], wanted[batch]) for name, run in runs.items()}
        progress.set_postfix(losses, refresh=False)

    for name, run in runs.items():
        print(
            f"{name:<16} loss {first_loss[name]:.5f} -> {run.loss(*held_out).item():.5f}, "
            f"{median(run.seconds) * 1e3:.1f} ms a step"
        )
    speed = median(old / new for old, new in zip(stock.seconds, ours.seconds, strict=True))
    print(f"A whole training step runs at {speed:.2f} times stock's speed.")
