"""Tiling structs, defined once: Python packs them, and the build writes their C++ twins.

A struct is a frozen dataclass in a file `<stem>_structs.py` of this folder; kernels include the
generated `<stem>_structs.h`. The build loads those files without torch or the rest of the
package, so they import only this module and the standard library.

    @dataclass(frozen=True)
    class RowTiling(Struct):
        rows: I64
        first: Axis                              # another Struct
        strides: Annotated[tuple[I64, ...], 4]   # int64_t[4]; a shorter tuple is zero-filled
"""

import ctypes
import zlib
from dataclasses import dataclass, fields
from functools import cache, cached_property
from types import ModuleType
from typing import Annotated, Any, NamedTuple, get_args, get_type_hints


# Compared by identity: `typing` caches annotations by value, and would otherwise mix these up with
# those of the copy of this module that the build loads.
@dataclass(frozen=True, eq=False)
class _Scalar:
    cpp: str
    ctype: Any


I32 = Annotated[int, _Scalar("int32_t", ctypes.c_int32)]
U32 = Annotated[int, _Scalar("uint32_t", ctypes.c_uint32)]
I64 = Annotated[int, _Scalar("int64_t", ctypes.c_int64)]
U64 = Annotated[int, _Scalar("uint64_t", ctypes.c_uint64)]
F32 = Annotated[float, _Scalar("float", ctypes.c_float)]


@dataclass(frozen=True)
class Struct:
    """Base of the structs that kernels take by value."""

    def __bytes__(self) -> bytes:
        return bytes(_to_ctypes(self))


@dataclass(frozen=True)
class Launch:
    """One run of the kernel that LAYOUTOPS_EXPORT_KERNEL exports as `kernel`."""

    kernel: str
    blocks: int
    tiling: Struct
    dynamic_ub_bytes: int = 0  # only for kernels that mix SIMT with UB buffers

    @cached_property
    def packed_tiling(self) -> bytes:
        return bytes(self.tiling)


class _Field(NamedTuple):
    name: str
    element: _Scalar | type
    length: int | None  # None unless the field is an array


def _is_struct(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Struct)


@cache
def _fields(struct: type) -> tuple[_Field, ...]:
    hints = get_type_hints(struct, include_extras=True)
    described = []
    for field in fields(struct):
        hint, length = hints[field.name], None
        if get_args(hint) and isinstance(get_args(hint)[1], int):
            items, length = get_args(hint)
            hint = get_args(items)[0]
        element = get_args(hint)[1] if get_args(hint) else hint
        if not (isinstance(element, _Scalar) or _is_struct(element)):
            raise TypeError(f"{struct.__name__}.{field.name} has no C++ type: {hint}")
        described.append(_Field(field.name, element, length))
    return tuple(described)


@cache
def _ctype(struct: type) -> Any:
    members = []
    for name, element, length in _fields(struct):
        ctype = element.ctype if isinstance(element, _Scalar) else _ctype(element)
        members.append((name, ctype if length is None else ctype * length))
    return type(struct.__name__, (ctypes.Structure,), {"_fields_": members})


def _to_ctypes(struct: Struct) -> Any:
    def convert(field: _Field, value: Any) -> Any:
        if not isinstance(field.element, _Scalar):
            return _to_ctypes(value)
        # ctypes wraps silently, and a wrapped size would send a kernel out of bounds.
        if field.element.cpp != "float" and field.element.ctype(value).value != value:
            raise RuntimeError(
                f"{type(struct).__name__}.{field.name} must fit {field.element.cpp}, got {value}"
            )
        return value

    kind: type = type(struct)
    values = []
    for field in _fields(kind):
        value = getattr(struct, field.name)
        if field.length is None:
            values.append(convert(field, value))
        else:
            values.append(tuple(convert(field, item) for item in value))
    return _ctype(kind)(*values)


def layout_id(struct: type) -> int:
    """A checksum of the fields, to tell a library built from another definition."""
    described = [
        (name, element.cpp if isinstance(element, _Scalar) else layout_id(element), length)
        for name, element, length in _fields(struct)
    ]
    return zlib.crc32(repr(described).encode())


def _declaration(struct: type) -> str:
    lines = [
        f"struct {struct.__name__} {{",
        f"  static constexpr uint32_t kLayoutId = {layout_id(struct)}u;",
    ]
    for name, element, length in _fields(struct):
        cpp = element.cpp if isinstance(element, _Scalar) else element.__name__
        lines.append(f"  {cpp} {name}{'' if length is None else f'[{length}]'};")
    size_bytes = ctypes.sizeof(_ctype(struct))
    lines += ["};", f'static_assert(sizeof({struct.__name__}) == {size_bytes}, "as in Python");']
    return "\n".join(lines)


def cpp_header(module: ModuleType) -> str:
    """The structs that a module defines, and its int constants: MAX_LOOPS becomes kMaxLoops."""
    parts = ["// Generated by the build. Do not edit.\n#pragma once", "#include <cstdint>"]
    parts.append("namespace layoutops {")
    for name, value in vars(module).items():
        if name.isupper() and not name.startswith("_") and isinstance(value, int):
            parts.append(f"constexpr auto k{name.title().replace('_', '')} = {int(value)};")
        elif _is_struct(value) and value.__module__ == module.__name__:
            parts.append(_declaration(value))
    parts.append("}  // namespace layoutops\n")
    return "\n\n".join(parts)
