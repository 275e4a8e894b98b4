"""Python threads, torch's threads and worker processes change no bit."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import torch
from support.programs import run_python
from support.tensors import random_terms, to_cells
from torch.utils.data import DataLoader, Dataset

import torch_layoutops as lo


class Digests(Dataset):
    """Item `i` runs every op on a shape of its own, large enough to be shared among threads."""

    def __len__(self):
        return 8

    def __getitem__(self, i):
        # Few planes on odd turns, so that threads split inside a plane.
        shape = (1, 1, 700 + i, 500) if i % 2 else (3, 37 + i, 60, 50)
        dtype = torch.float32 if i % 4 < 2 else torch.bfloat16
        x = random_terms(torch.Size(shape).numel(), dtype, 2 * i).view(shape)
        columns = lo.unfold(x, 3, padding=1, stride=2)
        results = [
            columns,
            lo.fold(columns, shape[2:], 3, padding=1, stride=2, reduce="mean"),
            lo.circular_pad(x, (1, 2, 3, 1)),
            torch.ops.layoutops.circular_pad_backward(x, [20, 20, 3, 1]),
            lo.transdata(x, "ND", "FRACTAL_NZ"),
            lo.confusion_transpose(x[0], "ND2ND_021"),
        ]
        return " ".join(hashlib.sha1(to_cells(out).tobytes()).hexdigest() for out in results)


@pytest.fixture(scope="module")
def expected():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    digests = [Digests()[i] for i in range(8)]
    torch.set_num_threads(threads)
    return digests


@pytest.fixture(autouse=True)
def three_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(threads)


def test_the_thread_count_may_change_between_calls(expected, backend):
    for i, threads in enumerate([2, 7, 3, 16, 1, 2, 5, 4]):
        torch.set_num_threads(threads)
        assert Digests()[i] == expected[i]


def test_eight_python_threads_at_once(expected):
    start = Barrier(8)

    def work(first):
        start.wait()
        return [Digests()[(first + turn) % 8] for turn in range(3)]

    with ThreadPoolExecutor(8) as pool:
        for first, digests in enumerate(pool.map(work, range(8))):
            assert digests == (expected * 2)[first : first + 3]


FORKING = """
import os, signal, torch
import torch_layoutops as lo

torch.set_num_threads(3)
x = torch.ones(1, 64 * 9, 128 * 128)
for start_the_threads in (x.sum, lambda: lo.fold(x, 130, 3)):
    start_the_threads()
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(int(lo.fold(x, 130, 3).double().sum() != x.numel()))
    assert os.waitpid(child, 0)[1] == 0
    assert torch.get_num_threads() == 3
"""


def test_a_forked_child_can_use_our_threads_and_torch_s():
    run_python("-c", FORKING)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_data_loader_workers(start_method, expected):
    assert Digests()[0] == expected[0]  # the parent's threads are running when it forks
    loader = DataLoader(
        Digests(), None, num_workers=2, multiprocessing_context=start_method, timeout=300
    )
    assert list(loader) == expected
