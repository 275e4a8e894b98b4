"""Runs a module's CHECKS as one rank, over gloo.

Usage: ranks.py MODULE[:CHECK] FOLDER RANK MESH_SIZE... It writes each check's traceback, or "ok",
to FOLDER/RANK.json.
"""

import json
import sys
import traceback
from datetime import timedelta
from importlib import import_module
from math import prod
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.tensor import init_device_mesh


def main(checks, folder, rank, shape):
    module, _, only = checks.partition(":")
    if module == "two_ranks":  # a conv needs no import
        import torch_layoutops.distributed  # noqa: F401

    store = (folder / "store").as_uri()
    dist.init_process_group("gloo", store, timedelta(seconds=60), prod(shape), rank)
    mesh, results = init_device_mesh("cpu", shape), {}
    for name, check in import_module(module).CHECKS.items():
        torch.manual_seed(0)
        try:
            if only in ("", name):
                check(mesh)
                results[name] = "ok"
        except BaseException:  # pytest's failures are no Exception
            results[name] = traceback.format_exc()
    (folder / f"{rank}.json").write_text(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1]))
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), tuple(map(int, sys.argv[4:])))
