"""Tiling structs, defined once: Python packs them, and the build writes their C++ twins.

A struct is a frozen dataclass in a file `<kernel>/structs.py`; kernels include the
generated `<kernel>_structs.h`. The build loads those files without torch or the rest of the
package, so they import only this module, each other as modules, and the standard library.

    @dataclass(frozen=True)
    class RowTiling(Struct):
        rows: I64
        first: Axis                              # another Struct
        strides: Annotated[tuple[I64, ...], 4]   # int64_t[4]; a shorter tuple is zero-filled
"""

import ctypes
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from types import ModuleType
from typing import Annotated, Any, NamedTuple, get_args, get_type_hints

# The build passes this to bisheng as its limit on a kernel's arguments, which is otherwise lower.
ARGUMENT_BYTES = 4096
# The rest is for the two addresses, and for arguments that the compiler adds of its own.
MOST_STRUCT_BYTES = ARGUMENT_BYTES - 128


# Compared by identity: `typing` caches annotations by value, and would otherwise mix these up with
# those of the copy of this module that the build loads.
@dataclass(frozen=True, eq=False)
class _Scalar:
    cpp: str
    ctype: Any
    code: str  # for struct.pack


U8 = Annotated[int, _Scalar("uint8_t", ctypes.c_uint8, "B")]
I16 = Annotated[int, _Scalar("int16_t", ctypes.c_int16, "h")]
I32 = Annotated[int, _Scalar("int32_t", ctypes.c_int32, "i")]
U32 = Annotated[int, _Scalar("uint32_t", ctypes.c_uint32, "I")]
I64 = Annotated[int, _Scalar("int64_t", ctypes.c_int64, "q")]
F32 = Annotated[float, _Scalar("float", ctypes.c_float, "f")]


@dataclass(frozen=True)
class Struct:
    """Base of the structs that kernels take by value."""

    def __bytes__(self) -> bytes:
        kind: type = type(self)
        return _packer(kind)(self)


@dataclass(frozen=True)
class Launch:
    """One run of the kernel that LAYOUTOPS_EXPORT_KERNEL exports as `kernel`."""

    kernel: str
    blocks: int
    tiling: Struct
    chosen: tuple[str, float] = (
        "",
        0,
    )  # the chooser's name for the kernel, and its estimated cycles


class _Field(NamedTuple):
    name: str
    element: _Scalar | type
    length: int | None  # None unless the field is an array


def _is_struct(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Struct)


@cache
def _fields(kind: type) -> tuple[_Field, ...]:
    hints = get_type_hints(kind, include_extras=True)
    described = []
    for field in fields(kind):
        hint, length = hints[field.name], None
        if get_args(hint) and isinstance(get_args(hint)[1], int):
            items, length = get_args(hint)
            hint = get_args(items)[0]
        element = get_args(hint)[1] if get_args(hint) else hint
        if not (isinstance(element, _Scalar) or _is_struct(element)):
            raise TypeError(f"{kind.__name__}.{field.name} has no C++ type: {hint}")
        described.append(_Field(field.name, element, length))
    return tuple(described)


@cache
def _ctype(kind: type) -> Any:
    members = []
    for name, element, length in _fields(kind):
        ctype = element.ctype if isinstance(element, _Scalar) else _ctype(element)
        members.append((name, ctype if length is None else ctype * length))
    return type(kind.__name__, (ctypes.Structure,), {"_fields_": members})


@cache
def _packer(kind: type) -> Callable[[Any], bytes]:
    """Arrays and nested structs are packed first, and go in as strings, which are zero-filled."""
    described, layout, codes, end, inner = _fields(kind), _ctype(kind), ["="], 0, []
    for at, (name, element, length) in enumerate(described):
        member = getattr(layout, name)
        code = f"{member.size}s"
        if length:
            inner.append((at, _array_packer(element, length)))
        elif isinstance(element, _Scalar):
            code = element.code
        else:
            inner.append((at, _packer(element)))
        codes += [f"{member.offset - end}x", code]
        end = member.offset + member.size
    pack = struct.Struct("".join(codes) + f"{ctypes.sizeof(layout) - end}x").pack

    def packed(value: Any) -> bytes:
        values = list(vars(value).values())
        try:
            for at, pack_inner in inner:
                values[at] = pack_inner(values[at])
            return pack(*values)
        except (struct.error, OverflowError) as error:
            # A size that wrapped or was cut off would send a kernel out of bounds.
            raise RuntimeError(f"each field of {value} must fit its C++ type: {error}") from None

    return packed


def _array_packer(element: _Scalar | type, length: int) -> Callable[[Any], bytes]:
    def packed(items: tuple[Any, ...]) -> bytes:
        if len(items) > length:
            raise OverflowError(f"{len(items)} items for an array of {length}")
        if isinstance(element, _Scalar):
            return struct.pack(f"={len(items)}{element.code}", *items)
        return b"".join(map(_packer(element), items))

    return packed


def layout_id(kind: type) -> int:
    """A checksum of the fields, to tell a library built from another definition."""
    described = [
        (name, element.cpp if isinstance(element, _Scalar) else layout_id(element), length)
        for name, element, length in _fields(kind)
    ]
    return zlib.crc32(repr(described).encode())


def _declaration(kind: type) -> str:
    lines = [
        f"struct {kind.__name__} {{",
        f"  static constexpr uint32_t kLayoutId = {layout_id(kind)}u;",
    ]
    for name, element, length in _fields(kind):
        cpp = element.cpp if isinstance(element, _Scalar) else element.__name__
        lines.append(f"  {cpp} {name}{'' if length is None else f'[{length}]'};")
    size_bytes = ctypes.sizeof(_ctype(kind))
    if size_bytes > MOST_STRUCT_BYTES:
        raise ValueError(
            f"{kind.__name__} takes {size_bytes} bytes, but a kernel's arguments leave room for "
            f"{MOST_STRUCT_BYTES}"
        )
    lines += ["};", f'static_assert(sizeof({kind.__name__}) == {size_bytes}, "as in Python");']
    return "\n".join(lines)


def cpp_header(module: ModuleType) -> str:
    """The structs that a module defines, and its int constants: MAX_LOOPS becomes kMaxLoops."""
    parts = ["// Generated by the build. Do not edit.\n#pragma once", "#include <cstdint>"]
    imported = [v.__name__ for v in vars(module).values() if isinstance(v, ModuleType)]
    parts += [f'#include "{n.split(".")[-2]}_structs.h"' for n in imported if "structs" in n]
    parts.append("namespace layoutops {")
    for name, value in vars(module).items():
        if name.isupper() and not name.startswith("_") and isinstance(value, int):
            parts.append(f"constexpr auto k{name.title().replace('_', '')} = {int(value)};")
        elif _is_struct(value) and value.__module__ == module.__name__:
            parts.append(_declaration(value))
    parts.append("}  // namespace layoutops\n")
    return "\n\n".join(parts)
