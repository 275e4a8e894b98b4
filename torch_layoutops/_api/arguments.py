"""Turns the argument forms that the public functions take into the ops' plain lists."""

import operator
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from numbers import Real
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._geometry.checks import INT64_MAX, require_one_of
from .._geometry.modes import MODES, Modes
from .._geometry.tags import FORMAT_NAMES, NZ_C0, TAG_IDS

IntOrInts = int | Iterable[int]
WindowPadding = int | str | Iterable[int | Iterable[int]]
ModeOrModes = str | Iterable[str]

_MODE_NAMES = dict.fromkeys(("zeros", *MODES))
_MOST_ENTRIES = 256  # two for each dim of any tensor


def bad_type(op: str, name: str, expected: str, value: object) -> TypeError:
    return TypeError(f"{op}: expected {name} to be {expected}, but got {type(value).__name__}")


def require_type(op: str, name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise bad_type(op, name, f"a {kind.__name__}", value)


def word(op: str, name: str, value: Any) -> str:
    require_type(op, name, value, str)
    return value.lower()


def choice(op: str, name: str, value: Any, choices: Collection[str]) -> str:
    require_one_of(op, name, chosen := word(op, name, value), choices)
    return chosen


def _is_traced_size(value: Any) -> bool:
    if not (isinstance(value, Tensor) and torch.jit.is_tracing()):
        return isinstance(value, torch.SymInt)
    return value.dim() == 0 and value.dtype == torch.int64


def integer(op: str, name: str, value: Any) -> int:
    if type(value) is not int:
        if _is_traced_size(value):
            return value
        if isinstance(value, bool):
            raise bad_type(op, name, "an int", value)
        try:
            value = operator.index(value)
        except TypeError:
            raise bad_type(op, name, "an int", value) from None
    # A size that Dynamo traces also passes for an int; comparing it would add a guard.
    if not is_dynamo_compiling() and not -INT64_MAX <= value <= INT64_MAX:
        raise RuntimeError(f"{op}: expected {name} to fit in int64, but got {value}")
    return value


def is_sequence(value: Any) -> bool:
    """A set is not one, since it would hand out its entries in some other order."""
    if isinstance(value, (tuple, list)):
        return True
    if isinstance(value, (int, torch.SymInt, str, bytes, torch.fx.Proxy, set, frozenset, dict)):
        return False
    return isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0


def _entries(op: str, name: str, values: Any) -> list[Any]:
    """List the entries, but stop at a limit, since a range or an iterator can be endless."""
    first = slice(_MOST_ENTRIES + 1)
    sliceable = isinstance(values, (tuple, list, Tensor))
    entries = list(values[first] if sliceable else islice(values, first.stop))
    if len(entries) > _MOST_ENTRIES:
        raise RuntimeError(f"{op}: expected {name} to have at most {_MOST_ENTRIES} entries")
    return entries


def _are_plain(values: Sequence[Any]) -> bool:
    """Whether all are ints that `integer` would return as they are, which most are."""
    if is_dynamo_compiling() or not 0 < len(values) <= _MOST_ENTRIES:
        return False
    return {*map(type, values)} == {int} and max(map(abs, values)) <= INT64_MAX


def integers(op: str, name: str, values: Any) -> list[int]:
    if type(values) in (tuple, list) and _are_plain(values):
        return list(values)
    if not is_sequence(values):
        raise bad_type(op, name, "a sequence of ints", values)
    # Stock checks the type of the first entry alone, so it takes (2, True).
    return [
        integer(op, name, int(v) if i and isinstance(v, bool) else v)
        for i, v in enumerate(_entries(op, name, values))
    ]


def window_lists(op: str, padding: Any, **named: Any) -> tuple[list[list[int]], list[int] | None]:
    """One list for each named argument, and the padding as the op takes it (None for "same")."""
    if _are_plain([padding, *named.values()]):
        return [[value, value] for value in named.values()], [padding, padding]
    given = {name: integers(op, name, v) for name, v in named.items() if is_sequence(v)}
    entries = _entries(op, "padding", padding) if is_sequence(padding) else None
    lengths = {name: len(values) for name, values in given.items()}
    if entries is not None:
        lengths["padding"] = len(entries)
    rank = max(lengths.values()) if lengths else 2
    if not 1 <= rank <= 3 or any(length != rank for length in lengths.values()):
        raise RuntimeError(
            f"{op}: expected every sequence to have the same 1 to 3 entries, but got {lengths}"
        )
    lists = [
        given[name] if name in given else [integer(op, name, value)] * rank
        for name, value in named.items()
    ]
    if entries is not None:
        return lists, integers(op, "padding", [n for entry in entries for n in _sides(op, entry)])
    if not isinstance(padding, str):
        return lists, [integer(op, "padding", padding)] * rank
    padding = padding.lower()
    if padding not in ("same", "valid"):
        raise RuntimeError(f"{op}: expected padding to be 'same' or 'valid', but got {padding!r}")
    return lists, None if padding == "same" else [0] * rank


def _broadcast(op: str, name: str, value: Any, rank: int) -> list[Any]:
    """Give an entry for each dim, from one for all or one for each, as stock's convs do."""
    entries = _entries(op, name, value) if is_sequence(value) else [value]
    if len(entries) not in (1, rank):
        raise RuntimeError(f"{op}: expected {name} to have 1 or {rank} entries, but got {value}")
    return entries * (rank // len(entries))


def per_dim(op: str, name: str, value: Any, rank: int) -> list[int]:
    return [integer(op, name, each) for each in _broadcast(op, name, value, rank)]


def conv_sides(op: str, padding: Any, rank: int) -> tuple[tuple[int, int], ...] | None:
    """(before, after) for each dim, or None for "same"."""
    given = padding if isinstance(padding, str) else _broadcast(op, "padding", padding, rank)
    sides = window_lists(op, given, weight=[0] * rank)[1]
    if sides is None:
        return None
    if any(type(side) is int and side < 0 for side in sides):
        raise RuntimeError(f"{op}: expected padding to be at least 0, but got {padding}")
    return tuple(
        [(sides[i], sides[i + 1]) for i in range(0, 2 * rank, 2)]
        if len(sides) > rank
        else [(0, 0)] * rank
    )


def _sides(op: str, entry: Any) -> list[Any]:
    sides = _entries(op, "padding", entry) if is_sequence(entry) else [entry, entry]
    if len(sides) != 2:
        raise RuntimeError(f"{op}: expected padding's pairs to be (before, after), but got {entry}")
    return sides


def same_padding(
    op: str,
    sizes: Sequence[int],
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    stride: Sequence[int],
) -> list[int]:
    """The least padding that gives ceil(size / stride) windows. An odd cell goes after."""
    sides = []
    for n, k, d, s in zip(sizes, kernel_size, dilation, stride, strict=False):
        # With a stride below 1 any padding will do: the op refuses the call.
        total = d * (k - 1) - (n - 1) % s if s > 0 else 0
        if isinstance(total, Tensor):
            total = total.clamp(min=0)
        else:  # torch 2.7's Dynamo refuses sym_max of plain ints
            total = torch.sym_max(total, 0) if isinstance(total, torch.SymInt) else max(total, 0)
        sides += [total // 2, total - total // 2]
    return integers(op, "padding", sides)


def format_name(name: str, value: Any, c0: int | None) -> tuple[str, int | None]:
    """A format's name, and `c0` as completed by an id that carries its own."""
    if isinstance(value, str):
        return value.upper(), c0
    try:
        number = int(integer("transdata", name, value))
    except TypeError:
        raise bad_type("transdata", name, "a str or a format id", value) from None
    if number in FORMAT_NAMES:
        return FORMAT_NAMES[number], c0
    if number not in NZ_C0:
        known = sorted([*FORMAT_NAMES, *NZ_C0])
        raise RuntimeError(
            f"transdata: expected {name} to be one of the ids {known}, but got {number}"
        )
    own = NZ_C0[number]
    if c0 is not None and c0 != own:
        raise RuntimeError(
            f"transdata: expected c0 to be {own} for format id {number}, but got {c0}"
        )
    return "FRACTAL_NZ", own


def tag_id(op: str, value: Any) -> int:
    """torch_npu's id for a format's name or id."""
    if not isinstance(value, str):
        try:
            return int(integer(op, "format", value))
        except TypeError:
            raise bad_type(op, "format", "a format's name or id", value) from None
    require_one_of(op, "format", value.upper(), TAG_IDS)
    return TAG_IDS[value.upper()]


def _mode(op: str, name: str, value: Any) -> str:
    if (mode := word(op, name, value)) not in _MODE_NAMES:  # a conv asks on every call
        require_one_of(op, name, value, _MODE_NAMES)
    return "constant" if mode == "zeros" else mode


def modes(op: str, name: str, value: Any, count: int | None) -> Modes:
    """The ops' name for the mode of each of `count` dims, or of as many as are given."""
    if isinstance(value, str):
        return (_mode(op, name, value),) * (1 if count is None else count)
    if not is_sequence(value):
        raise bad_type(op, name, "a str or a sequence of str", value)
    names = tuple([_mode(op, f"each {name}", each) for each in _entries(op, name, value)])
    if count is not None and len(names) != count:
        raise RuntimeError(
            f"{op}: expected one {name} for each of {count} padded dims, but got {len(names)}"
        )
    return names


def module_modes(op: str, value: Any, rank: int | None) -> str | Modes:
    """Spell the modes as a stock module's `padding_mode`. If all are equal, that is one name."""
    found = modes(op, "padding_mode", value, rank)
    names = tuple(["zeros" if mode == "constant" else mode for mode in found])
    return names[0] if len(set(names)) == 1 else names


def pad_order(sides: Sequence[int], rank: int) -> tuple[int, ...]:
    """A window's padding, as the ops take it, in `pad`'s form: pairs, the last dim first."""
    if len(sides) == rank:
        return tuple([side for side in sides[::-1] for _ in range(2)])
    return tuple([side for i in range(rank)[::-1] for side in sides[2 * i : 2 * i + 2]])


def _real(op: str, name: str, expected: str, value: Any) -> float:
    if isinstance(value, (numpy.ndarray, numpy.bool_)) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, (int, float, Real, Tensor, torch.SymInt, torch.SymFloat)):
        raise bad_type(op, name, expected, value)
    return float(value)


def fill_value(value: Any, op: str = "pad") -> float | None:
    return None if value is None else _real(op, "value", "a real number or None", value)


def reals(op: str, name: str, value: Any) -> tuple[float, ...]:
    """Read a number or several as floats. An array may have any shape, such as (3, 1, 1)."""
    if isinstance(value, (int, float)):
        return (float(value),)
    if isinstance(value, Tensor) and value.requires_grad:
        raise RuntimeError(f"{op}: expected {name} to need no gradient, since it gets none")
    if not isinstance(value, (tuple, list)) and hasattr(value, "reshape"):
        value = value.reshape(-1)[: _MOST_ENTRIES + 1].tolist()
    values = _entries(op, name, value) if is_sequence(value) else [value]
    return tuple([_real(op, name, "a real number or a sequence of them", x) for x in values])
