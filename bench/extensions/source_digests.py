"""Digests of the user's source files that ignore comments, docstrings and layout."""

import ast
import functools
import hashlib
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from bench.extensions.imports import NEVER_USERS, imported_files, is_users

LAYOUT_FIELDS = {"ctx", "kind", "type_comment", "type_ignores"}


class Source(NamedTuple):
    """The files that define a class or function, followed by the user's modules that they import."""

    files: list[Path]
    digests: list[str]
    legacy_digests: list[str]
    """Of the files' bytes, as stored by formats 1 and 2."""

    def add_digests(self, digests: list[str]) -> "Source":
        return Source(self.files, self.digests + digests, self.legacy_digests + digests)


def find_source(code: Any, component_types: Iterable[type] = ()) -> Source:
    """Return the source of the function or class `code`, of its base classes, and of the `component_types`."""
    while isinstance(code, functools.partial):
        code = code.func
    defining = _get_module_files(code.__mro__ if isinstance(code, type) else [code])
    # Library components are excluded, so that a library upgrade does not retrain every row.
    components = _get_module_files(base for component in component_types for base in component.__mro__)
    defining |= {name: file for name, file in components.items() if is_users(name, file)}
    files = list(dict.fromkeys([*defining.values(), *imported_files(defining).values()]))
    legacy_digests = [hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest() for file in files]
    return Source(files, [digest_source_file(file) for file in files], legacy_digests)


def digest_source_file(file: Path) -> str:
    return _digest_source(file.read_bytes())


@functools.lru_cache(maxsize=1024)
def _digest_source(content: bytes) -> str:
    try:
        tree = ast.parse(content)
    except SyntaxError:  # A compiled extension, or a module that cannot be imported.
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha256(_serialize_tree(tree).encode()).hexdigest()


def _serialize_tree(tree: ast.AST) -> str:
    """Unlike `ast.dump`, this omits empty fields and so gives the same text in every Python version."""
    tokens: list[str] = []
    pending: list[Any] = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Constant):
            tokens.append(f"Constant({node.value!a})")
        elif isinstance(node, ast.AST):
            values = {name: value for name, value in ast.iter_fields(node) if name not in LAYOUT_FIELDS}
            values = {name: _drop_empty_statements(value) for name, value in values.items()}
            names = sorted(name for name, value in values.items() if value)
            tokens.append(f"{type(node).__name__}({','.join(names)})")
            pending += [values[name] for name in names]
        elif isinstance(node, list):
            tokens.append(f"[{len(node)}]")
            pending += node
        else:
            tokens.append(ascii(node))
    return " ".join(tokens)


def _drop_empty_statements(value: Any) -> Any:
    """Remove docstrings and `pass` from a list of statements."""
    if not isinstance(value, list):
        return value
    return [
        node
        for node in value
        if not isinstance(node, ast.Pass) and not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
    ]


def _get_module_files(definitions: Iterable[Any]) -> dict[str, Path]:
    names = [item.__module__ for item in definitions if item.__module__.partition(".")[0] not in NEVER_USERS]
    return {name: Path(file) for name in names if (file := getattr(sys.modules.get(name), "__file__", None))}
