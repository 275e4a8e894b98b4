import json
import subprocess
import sys
from functools import cache
from math import prod
from pathlib import Path

import pytest
import torch

from .watching import environment

if not (torch.distributed.is_available() and torch.distributed.is_gloo_available()):
    pytest.skip("this torch has no gloo", allow_module_level=True)

from . import halo_ranks, two_ranks

pytestmark = pytest.mark.xdist_group("ranks")  # or each worker would start its own


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    @cache
    def of(checks, *mesh):
        folder = tmp_path_factory.mktemp("ranks")
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        env = environment(GLOO_SOCKET_IFNAME=loopback, OMP_NUM_THREADS="1")
        command = [sys.executable, Path(__file__).with_name("ranks.py"), checks, folder]
        names = [str(rank) for rank in range(prod(mesh))]
        ranks = [subprocess.Popen([*command, name, *map(str, mesh)], env=env) for name in names]
        try:
            assert {rank.wait(timeout=300) for rank in ranks} == {0}
        finally:
            for rank in ranks:
                rank.kill()
        return [json.loads((folder / f"{name}.json").read_text()) for name in names]

    return of


def assert_passed(check, results):
    for result in results:
        if result[check] != "ok":
            pytest.fail(result[check], pytrace=False)


@pytest.mark.parametrize("check", two_ranks.CHECKS)
def test_on_two_ranks(check, results):
    assert_passed(check, results("two_ranks", 2))


@pytest.mark.parametrize("check", halo_ranks.CHECKS)
def test_halos_on_three_ranks(check, results):
    assert_passed(check, results("halo_ranks", 3))


@pytest.mark.slow
@pytest.mark.skipif(torch.__version__ < "2.8", reason="its DTensor cannot split an empty shard")
def test_halos_on_a_grid_of_ranks(results):
    assert_passed("drawn_convs", results("halo_ranks:drawn_convs", 2, 2))
