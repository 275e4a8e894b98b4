"""What users saved with a release opens, and gives that release's results. See write.py."""

import pickle
import re
from functools import partial, reduce
from pathlib import Path

import pytest
import torch
from models.watching import ours_run

FOLDER = Path(__file__).with_name("version_1")
RESULTS = torch.load(FOLDER / "results.pt")
X = RESULTS.pop("input")
PAGES = dict(
    re.findall(
        r"^# page: (.*?)\n(.*?)(?=^# page|\Z)", (FOLDER / "manual.txt").read_text(), re.M | re.S
    )
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

LOADERS = {
    ".pt": partial(torch.load, weights_only=False),
    ".pickle": lambda path: pickle.loads(path.read_bytes()),
    ".jit": torch.jit.load,
    ".pt2": lambda path: torch.export.load(path).module(),
}


@pytest.mark.parametrize("name", sorted(RESULTS.keys() - {"patched_functions.pickle"}))
def test_a_stored_model_gives_the_same_results_on_our_ops(name):
    path = FOLDER / name
    if path.suffix == ".pt2" and torch.__version__ < "2.13":
        pytest.skip("torch 2.13 wrote it")
    module = LOADERS[path.suffix](path)
    torch.testing.assert_close(module(X), RESULTS[name], rtol=0, atol=0, check_stride=True)
    assert ours_run(module, X)


def test_functions_that_were_stored_under_a_patch():
    name = "patched_functions.pickle"
    steps = LOADERS[".pickle"](FOLDER / name).steps
    assert torch.equal(reduce(lambda x, step: step(x), steps, X), RESULTS[name])


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_of_its_manual_run(page, tmp_path, monkeypatch):
    if "onnx" in PAGES[page]:
        pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    exec(compile(PAGES[page], page, "exec"), {"__name__": "__main__"})
