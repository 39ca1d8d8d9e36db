"""Which of the user's own modules a module imports. It reads the source, so an import inside a function counts too."""

import ast
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from bench.errors import LIBRARY_FOLDERS

NEVER_USERS = {"bench", "torch", *sys.stdlib_module_names}


def is_users(module: str, file: Path) -> bool:
    """What was installed from a folder or a repository is the user's too."""
    top = module.partition(".")[0]
    return top not in NEVER_USERS and (
        not (LIBRARY_FOLDERS - {"torch"}) & set(file.parts) or top in _installed_by_hand()
    )


@cache
def _installed_by_hand() -> set[str]:
    found = set()
    for each in metadata.distributions():
        origin = each.read_text("direct_url.json") or ""
        # Conda's packages name the folder that they were built in.
        if ("dir_info" in origin or "vcs_info" in origin) and "conda" not in (each.read_text("INSTALLER") or ""):
            found |= {file.parts[0].removesuffix(".py") for file in each.files or []}
    return found


def imported_files(modules: Mapping[str, Path]) -> dict[str, Path]:
    """By name, in order: all of the user's that these import, directly or not."""
    found: dict[str, Path] = {}
    seen, pending = set(modules), [(name, file) for name, file in modules.items() if is_users(name, file)]
    for module, file in pending:  # The list grows.
        package = module if file.stem == "__init__" else module.rpartition(".")[0]
        names = [package, *_imports(file.read_bytes(), package)] if file.suffix == ".py" else []
        for name in (each for whole in names for each in _with_parents(whole)):
            if name not in seen and (own := _source(name)) and is_users(name, own):
                pending.append((name, own))
                found[name] = own
            seen.add(name)
    # An empty __init__.py does nothing.
    return {name: file for name, file in sorted(found.items()) if file.stat().st_size}


def _with_parents(name: str) -> Iterator[str]:
    parts = name.split(".")
    return (".".join(parts[:count]) for count in range(1, len(parts) + 1) if name and parts[0] not in NEVER_USERS)


@lru_cache(maxsize=1024)
def _imports(source: bytes, package: str) -> list[str]:
    """With the names that `from` takes, since any may be a module."""
    names = []
    with suppress(SyntaxError):  # Then it cannot be imported either.
        for node in ast.walk(ast.parse(source)):
            with suppress(ImportError):
                if isinstance(node, ast.Import):
                    names += [each.name for each in node.names]
                elif isinstance(node, ast.ImportFrom):
                    base = resolve_name("." * node.level + (node.module or ""), package)
                    names += [f"{base}.{each.name}" for each in node.names]
                elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
                    texts = [each.value for each in node.args[:1] if isinstance(each, ast.Constant)]
                    names += [resolve_name(each, package) for each in texts if isinstance(each, str)]
    return names


def _source(name: str) -> Path | None:
    """It imports nothing."""
    top, *parts = name.split(".")
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return None
    for part in parts:
        folders = list(spec.submodule_search_locations or []) if spec else []
        spec = PathFinder.find_spec(part, folders) if folders else None
    return Path(spec.origin) if spec and spec.has_location and spec.origin else None
