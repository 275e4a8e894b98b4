"""Imports point down the layout, and torch's private names stay in _compat."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest
import torch

import torch_layoutops as lo

PACKAGE = Path(lo.__file__).parent
SOURCES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in sorted(PACKAGE.rglob("*.py"))
}
LAYERS = ["_compat", "_geometry", "_backends", "_ops", "_api", "_interop"]  # the rest is above them


def imported(module, tree):
    """The full name of everything that it imports, in a statement or by a call."""
    folder = f"{lo.__name__}.{module}".rpartition(".")[0]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), folder)
            yield from (f"{source}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and re.fullmatch(
            r"import_module\('[^(]*", ast.unparse(node)
        ):
            yield resolve_name(node.args[0].value, folder)


def may_import(module, target):
    """Both are names inside the package, as lists."""

    def height(name):
        return LAYERS.index(name[0]) if name[0] in LAYERS else len(LAYERS)

    if module[0] == target[0] == "_backends" and len(module) > 2:  # a back end's own folder
        return target[1] in (module[1], "aten", "interface")
    return height(target) <= height(module)


def upward_imports(module, tree):
    ours = [name for name in imported(module, tree) if name.partition(".")[0] == lo.__name__]
    return [n for n in ours if not may_import(module.split("."), n.split(".")[1:] or ["__init__"])]


def is_private(name):
    return bool(re.fullmatch(r"_[A-Za-z]\w*", name))


def _bound_names():
    for node in (node for tree in SOURCES.values() for node in ast.walk(tree)):
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            yield getattr(node, "id", None) or getattr(node, "attr", None)


_TORCHS = (
    torch.Tensor,
    torch.nn.Conv2d(1, 1, 1),
    torch.nn.CircularPad2d,
    torch.ops.aten.neg.default,
)
# Those that the package binds itself, those of a named tuple or an enum, and one of `sys`.
NOT_TORCHS = {*_bound_names(), "_fields", "_replace", "_make", "_asdict", "_member_names_"}
NOT_TORCHS = NOT_TORCHS - {name for each in _TORCHS for name in dir(each)} | {"_current_frames"}


_OUR_STRINGS = r"_layoutops_|_backward$|_HasModes$|\w+_$"  # stored names, and parts of longer ones


def private_torch_names(module, tree):
    paths, names = [*imported(module, tree)], []
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            paths.append(ast.unparse(node))
            names.append(node.attr)
        elif isinstance(node, ast.FunctionDef):  # which may override one
            names.append(node.name)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            paths.append(node.value)
            names += [] if re.match(_OUR_STRINGS, node.value) else [node.value]
    found = [path for path in paths if re.match(r"(torch|F|aten)(\.\w+)*\._[A-Za-z]", path)]
    return found + [name for name in names if is_private(name) and name not in NOT_TORCHS]


def test_imports_point_down_and_no_back_end_imports_another():
    found = {module: upward_imports(module, tree) for module, tree in SOURCES.items()}
    assert not {module: names for module, names in found.items() if names}


def test_private_torch_names_stay_in_compat():
    outside = {name: tree for name, tree in SOURCES.items() if not name.startswith("_compat.")}
    found = {module: private_torch_names(module, tree) for module, tree in outside.items()}
    assert not {module: names for module, names in found.items() if names}


@pytest.mark.parametrize(
    ("check", "module", "source"),
    [
        (upward_imports, "_geometry.tasks", "from .._backends import aten"),
        (upward_imports, "_ops.fold", "def f():\n from .. import nn"),
        (upward_imports, "_api.convs", "import_module('.._interop.dtensor', __package__)"),
        (upward_imports, "_api.convs", "import torch_layoutops"),
        (upward_imports, "_backends.ascend.choice", "from ..cpu.lower import tiles"),
        (private_torch_names, "nn", "from torch._inductor import config"),
        (private_torch_names, "nn", "from torch.autograd.function import _SingleLevelFunction"),
        (private_torch_names, "nn", "torch._check(True)"),
        (private_torch_names, "nn", "x._version"),
        (private_torch_names, "nn", "getattr(x, '_cdata')"),
        (private_torch_names, "nn", "sys.modules['torch._dynamo']"),
        (private_torch_names, "nn", "def _conv_forward(self): ..."),
    ],
)
def test_those_checks_can_fail(check, module, source):
    assert check(module, ast.parse(source))
