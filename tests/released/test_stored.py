"""What users saved with a release opens, and gives that release's results. See write.py."""

import pickle
import re
from functools import partial, reduce
from pathlib import Path

import pytest
import torch
from interop.watching import ours_run

FOLDERS = sorted(Path(__file__).parent.glob("version_*"))
RESULTS = {folder: torch.load(folder / "results.pt") for folder in FOLDERS}
X = RESULTS[FOLDERS[0]]["input"]
FUNCTIONS = "patched_functions.pickle"
STORED = [f / name for f in FOLDERS for name in sorted(RESULTS[f].keys() - {"input", FUNCTIONS})]
PAGES = {
    f"{folder.name}/{page}": code
    for folder in FOLDERS
    for page, code in re.findall(
        r"^# page: (.*?)\n(.*?)(?=^# page|\Z)", (folder / "manual.txt").read_text(), re.M | re.S
    )
}

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

LOADERS = {
    ".pt": partial(torch.load, weights_only=False),
    ".pickle": lambda path: pickle.loads(path.read_bytes()),
    ".jit": torch.jit.load,
    ".pt2": lambda path: torch.export.load(path).module(),
}


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_model_gives_the_same_results_on_our_ops(path):
    if path.suffix == ".pt2" and torch.__version__ < "2.13":
        pytest.skip("torch 2.13 wrote it")
    module, expected = LOADERS[path.suffix](path), RESULTS[path.parent][path.name]
    torch.testing.assert_close(module(X), expected, rtol=0, atol=0, check_stride=True)
    # From version 2 on, a converted model exports as stock's ops.
    assert ours_run(module, X) or (path.name, path.parent.name) == ("converted.pt2", "version_2")


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_functions_that_were_stored_under_a_patch(folder):
    steps = LOADERS[".pickle"](folder / FUNCTIONS).steps
    assert torch.equal(reduce(lambda x, step: step(x), steps, X), RESULTS[folder][FUNCTIONS])


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_of_its_manual_run(page, tmp_path, monkeypatch, request):
    if "onnx" in PAGES[page]:
        pytest.importorskip("onnxruntime")
    if "import torch_npu" in PAGES[page]:
        pytest.importorskip("torch_npu")
    if "aoti_compile" in PAGES[page] and not request.config.getoption("--slow"):
        pytest.skip("slow: pass --slow")
    monkeypatch.chdir(tmp_path)
    exec(compile(PAGES[page], page, "exec"), {"__name__": "__main__"})
