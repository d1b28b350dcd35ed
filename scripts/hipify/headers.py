"""Reads what a vendor's headers declare, with libclang."""

import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from clang import cindex
from clang.cindex import CursorKind

TYPES = (CursorKind.TYPEDEF_DECL, CursorKind.STRUCT_DECL, CursorKind.UNION_DECL, CursorKind.ENUM_DECL)


@dataclass
class Declarations:
    functions: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))  # with their overloads
    types: dict[str, Any] = field(default_factory=dict)
    constants: set[str] = field(default_factory=set)  # enumerators and macros
    aliases: dict[str, str] = field(default_factory=dict)  # macros that stand for another name

    def names(self) -> set[str]:
        return {*self.functions, *self.types, *self.constants}

    def take_functions(self, older: "Declarations") -> None:
        """Programs still call functions as an older version declared them."""
        for name, overloads in older.functions.items():
            self.functions[name] = self.functions[name] + overloads

    def add(self, cursors: Iterable[Any]) -> None:
        for cursor in cursors:
            name = cursor.spelling
            if cursor.kind in (CursorKind.FUNCTION_DECL, CursorKind.FUNCTION_TEMPLATE):
                self.functions[name].append(cursor)
            elif cursor.kind in TYPES and name.isidentifier():
                self.types[name] = cursor.type
            elif cursor.kind == CursorKind.ENUM_CONSTANT_DECL:
                self.constants.add(name)
            elif cursor.kind == CursorKind.MACRO_DEFINITION and cursor.location.file:
                self.add_macro(name, [token.spelling for token in cursor.get_tokens()][1:])
            if cursor.kind in (CursorKind.ENUM_DECL, CursorKind.LINKAGE_SPEC, CursorKind.UNEXPOSED_DECL):
                self.add(cursor.get_children())

    def add_macro(self, name: str, body: list[str]) -> None:
        if not body:
            return  # an include guard, or a calling convention
        self.constants.add(name)
        # The driver wraps some of its versioned names in a macro that picks the default stream.
        if match := re.fullmatch(r"(\w+)|__CUDA_API_PT\w+\((\w+)\)", "".join(body)):
            self.aliases[name] = match[1] or match[2]

    def resolve_aliases(self) -> None:
        for name, meaning in self.aliases.items():
            if meaning in self.functions:
                self.functions[name] = self.functions[meaning]
            elif meaning in self.types:
                self.types[name] = self.types[meaning]
        self.constants -= {*self.functions, *self.types}


def read(headers: Iterable[str], options: list[str]) -> Declarations:
    builtin = subprocess.check_output(["clang", "-print-resource-dir"], text=True).strip()
    unit = cindex.Index.create().parse(
        "headers.cpp",
        ["-std=c++17", f"-isystem{builtin}/include", *options],
        [("headers.cpp", "".join(f"#include <{header}>\n" for header in headers))],
        cindex.TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD | cindex.TranslationUnit.PARSE_SKIP_FUNCTION_BODIES,
    )
    if errors := [str(note) for note in unit.diagnostics if note.severity >= cindex.Diagnostic.Error]:
        raise SystemExit("\n".join(errors))
    result = Declarations()
    result.add(unit.cursor.get_children())
    result.resolve_aliases()
    return result
