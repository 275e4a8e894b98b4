"""What happens on a torch that lacks one of the private names."""

import re
import runpy
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from torch_layoutops._compat import autograd, compilers, dispatch, lookup

MODULES = autograd, compilers, dispatch
X = torch.arange(4.0)


def private_names(kind):
    source = "".join(Path(module.__file__).read_text() for module in MODULES)
    return re.findall(rf'{kind}\(\s*"([\w.]+)",\s*"([\w.]+)"', source)


def without(name, monkeypatch):
    """Our names, as a torch that lacks this one would leave them."""

    def lacking(path):
        return attrgetter(f"{path}_is_missing" if path == name else path)

    monkeypatch.setattr(lookup, "attrgetter", lacking)
    found = [runpy.run_module(each.__name__) for each in MODULES]
    return SimpleNamespace(**{key: value for names in found for key, value in names.items()})


pytestmark = pytest.mark.filterwarnings("ignore:.*found in sys.modules:RuntimeWarning")


@pytest.mark.parametrize(("module", "name"), private_names("required"))
def test_a_missing_piece_of_autograd_stops_the_import(module, name, monkeypatch):
    with pytest.raises(ImportError, match=f"needs {module}.{name}.*which torch .* lacks"):
        without(name, monkeypatch)


@pytest.mark.parametrize(("module", "name"), private_names("optional"))
def test_any_other_private_name_may_be_missing(module, name, monkeypatch):
    names = without(name, monkeypatch)
    assert lookup.optional(module, name) is None
    like = torch.empty(2, 3, dtype=torch.int8).mT
    out = names.empty_on_cpu((3, 2), like.stride(), like.dtype)
    assert (out.shape, out.stride(), out.dtype) == (like.shape, like.stride(), like.dtype)
    assert names.hidden_from_dynamo(lambda x: -x)(X).tolist() == [0, -1, -2, -3]
    with FlopCounterMode(display=False):
        assert not names.unwatched(X)
        assert names.ops_may_be_recorded()
