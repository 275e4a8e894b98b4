"""The self-check and the examples."""

import re
import runpy
import sys

import pytest
import torch
from support.programs import ROOT

from torch_layoutops.__main__ import main
from torch_layoutops._ops import pad, reorder


@pytest.mark.parametrize("backend", ["native", "baseline", "portable"], indirect=True)
def test_the_self_check_passes_and_names_the_back_end(capsys, backend):
    assert main(["--repeats", "1"]) == 0
    printed = capsys.readouterr().out
    assert len(re.findall(r"(?:forward|backward) +ok(?: +[\d.]+){4}x", printed)) >= 10
    expected = {
        "native": "'cpu', instruction set ",
        "baseline": "'cpu', instruction set baseline",
        "portable": "'portable'",
    }
    assert f"cpu: back end {expected[backend]}" in printed


def test_the_self_check_fails_on_one_wrong_cell(capsys, environment, monkeypatch):
    right = pad.circular_pad_backward.in_aten

    def wrong(*args):
        out = right(*args)
        out[-1, -1, -1, -1] += 1
        return out

    environment(LAYOUTOPS_BACKEND="portable")
    monkeypatch.setattr(pad.circular_pad_backward, "in_aten", wrong)
    assert main(["--repeats", "0"]) == 1
    table, block = capsys.readouterr().out.split("```text")
    assert re.findall(r"(\w+) +\w+ +(\w+) +MISMATCH", table) == [("circular_pad", "backward")]
    assert "backward: MISMATCH: 1 cells, first" in block


def test_the_thorough_check_ends_with_a_report_even_after_errors(capsys, environment, monkeypatch):
    def broken(x, *args):
        raise RuntimeError("no\nluck")

    environment(LAYOUTOPS_BACKEND="portable")
    monkeypatch.setattr(reorder.transdata, "in_aten", broken)
    assert main(["check", "--repeats", "0", "--device", "CPU"]) == 1
    block = capsys.readouterr().out.split("```text")[1]
    assert block.endswith("```\n")
    for line in (
        f"torch {torch.__version__}",
        "LAYOUTOPS_BACKEND=portable",
        "transdata int8 forward: ERROR: no luck",
    ):
        assert line in block
    right, total = map(int, re.search(r"(\d+) of (\d+) results are right", block).groups())
    assert 0 < block.count("ERROR") <= total - right < total / 2


@pytest.mark.slow
def test_the_tour_s_checks_hold(capsys):
    runpy.run_path(str(ROOT / "examples" / "tour.py"), run_name="__main__")
    assert "im2col on the cpu back end" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["train_periodic.py", "train_involution.py"])
def test_the_example_learns_what_stock_torch_learns(name, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, "--steps", "40", "--size", "16"])
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    rows = re.findall(r"loss ([\d.]+) -> ([\d.]+), [\d.]+ ms", capsys.readouterr().out)
    stock, ours = ([float(loss) for loss in row] for row in rows)
    assert ours == pytest.approx(stock, rel=0.01)
    assert ours[1] < ours[0] / 4
