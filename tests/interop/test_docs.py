"""The manual's Python examples run, and its op schemas are the registered ones."""

import re
from pathlib import Path

import pytest
import torch
from support.programs import run_python

import torch_layoutops as lo

ROOT = Path(__file__).parents[2]
PAGES = {
    page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
SOURCE_FOLDERS = "benchmarks", "build_support", "csrc", "examples", "tests", "torch_layoutops"
OPTIONAL = {"av", "npu_sim", "onnxruntime", "onnxscript", "torch_npu"}


def is_runnable(page, text):
    """Pages for kernel authors show fragments, which import nothing of torch's or ours."""
    code = "".join(EXAMPLE.findall(text))
    return bool(code) and (page.name == "README.md" or re.search("(import|from) torch", code))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "page", [page for page, text in PAGES.items() if is_runnable(page, text)], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    """A page's examples share one namespace, from the top down."""
    monkeypatch.chdir(tmp_path)
    text, namespace = PAGES[page], {"__name__": "__main__"}
    if "OpSpec(" in text:  # an op, once registered, stays for the life of the process
        run_python("-c", "".join(EXAMPLE.findall(text)))
        return
    for example in EXAMPLE.finditer(text):
        if "torch.onnx.export(program" in example[1] and torch.__version__ < "2.8":
            continue  # as the page says
        if "aoti_compile" in example[1]:
            continue  # it is slow, and test_fusion.py makes the same calls
        above = "\n" * text.count("\n", 0, example.start(1))  # so that a traceback has the line
        try:
            exec(compile(above + example[1], str(page), "exec"), namespace)
        except ModuleNotFoundError as error:
            if error.name not in OPTIONAL:
                raise
            pytest.skip(f"the rest of the page needs {error.name}")


def test_every_op_is_documented_with_its_schema():
    documented = re.findall(r"^layoutops::\w+\(.*", "\n".join(PAGES.values()), re.MULTILINE)
    registered = {str(op._schema) for op in lo.decompositions()}
    assert {str(torch._C.parse_schema(schema)) for schema in documented} == registered


def test_the_version_is_the_changelog_s_newest():
    assert re.search("^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1] == lo.__version__


def test_every_source_file_that_the_manual_names_exists():
    files = [str(path) for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*")]
    named = re.findall(r"`([\w/]+\.(?:py|h|cpp|asc|json))`", "\n".join(PAGES.values()))
    files.append("/layoutops_timings.json")  # the self-check writes it
    assert not {name for name in named if not any(f.endswith(f"/{name}") for f in files)}
