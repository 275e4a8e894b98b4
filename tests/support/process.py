"""This process's memory, on Linux."""

import re
import resource
from contextlib import contextmanager
from pathlib import Path

import torch


def status_bytes(field):
    return int(re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024


@contextmanager
def memory_cap(extra_bytes):
    """Make allocations fail once the process has grown by this much."""
    torch.ones(2**20).sum()  # start torch's threads: libgomp aborts if it cannot
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (status_bytes("VmData") + extra_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)
